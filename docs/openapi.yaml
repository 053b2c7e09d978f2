openapi: 3.1.0
info:
  title: nearshard
  version: "1"
  summary: An edge and regional cache for model weights and embedding tables.
  description: |
    The routes of the data listeners and of the admin listener. `api.md`, beside this file, leads to
    the manual for each.

    - Every `GET` also takes `HEAD`. It is listed only where it is of use.
    - A `path` may have slashes, as they are or as `%2F`.
    - Any request may have `X-Request-Id`, `traceparent` and `tracestate`; see `logs.md`.
    - Replies may gain members and headers, so ignore those that you do not know.
    - Not described: CORS; the status page, at `/` on the admin listener; and `/v1/peer/`, which is
      binary and for a cluster's own members.

servers:
  - &data
    url: "{data}"
    description: A data listener
    variables:
      data: {default: "http://127.0.0.1:8470"}

# An origin is open unless its settings protect it. Then any one of its kinds admits.
security:
  - {}
  - originToken: []
  - clientCertificate: []
  - s3Signature: []
  - pullSecret: []

tags:
  - {name: objects, description: "Files, by HTTP or as S3's objects: api.md"}
  - {name: tensors, description: "Rows, tensors and slices: tensors.md"}
  - {name: hub, description: "What clients with HF_ENDPOINT ask of a hub origin: hub.md"}
  - {name: cluster, description: "Members and their state: membership.md, cluster.md"}
  - {name: jobs, description: "Warming: warm.md"}
  - {name: releases, description: "Releases and aliases: rollout.md"}

paths:
  /healthz:
    servers: &both
      - *data
      - &admin
        url: "{admin}"
        description: The admin listener
        variables:
          admin: {default: "http://127.0.0.1:8471"}
    get:
      operationId: getHealth
      summary: Whether the process serves
      tags: [cluster]
      security: []
      responses:
        "200": {$ref: "#/components/responses/Line"}
        4XX: &problem {$ref: "#/components/responses/Problem"}

  /readyz:
    servers: *both
    get:
      operationId: getReadiness
      summary: Whether the node is ready for traffic
      description: 503 says what it waits for, or that it is stopping.
      tags: [cluster]
      security: []
      responses:
        "200": {$ref: "#/components/responses/Line"}
        "503": {$ref: "#/components/responses/Line"}
        4XX: *problem

  /:
    get:
      operationId: listBuckets
      summary: S3's ListBuckets
      description: "`releases`, and the origins that the caller may read."
      tags: [objects]
      parameters:
        - &prefix {name: prefix, in: query, schema: {type: string}}
      responses:
        "200":
          description: A `ListAllMyBucketsResult`.
          headers: &usual
            X-Request-Id: &requestId {$ref: "#/components/headers/X-Request-Id"}
            Cache-Control: &text {schema: {type: string}}
          content:
            application/xml: {}
        4XX: &s3Error {$ref: "#/components/responses/S3Error"}
        5XX: *s3Error

  /{origin}:
    parameters:
      - name: origin
        in: path
        required: true
        description: An origin, or `releases`, whose keys are `NAME/PATH`.
        schema: {type: string}
    get:
      operationId: listObjects
      summary: S3's ListObjects, ListObjectsV2, GetBucketLocation and GetBucketVersioning
      description: A plain HTTP origin cannot list, and gets 501.
      tags: [objects]
      parameters:
        - {name: list-type, in: query, schema: {type: integer, const: 2}}
        - *prefix
        - {name: delimiter, in: query, schema: {type: string}}
        - name: max-keys
          in: query
          description: A page has at most 1,000.
          schema: {type: integer, minimum: 0, default: 1000}
        - {name: encoding-type, in: query, schema: {type: string, const: url}}
        - {name: marker, in: query, description: For version 1., schema: {type: string}}
        - {name: start-after, in: query, description: For version 2., schema: {type: string}}
        - {name: continuation-token, in: query, description: For version 2., schema: {type: string}}
        - {name: location, in: query, description: Asks for the region., schema: {type: string}}
        - {name: versioning, in: query, description: Asks whether it is versioned., schema: {type: string}}
      responses: &bucketResponses
        "200":
          description: A `ListBucketResult`, `LocationConstraint` or `VersioningConfiguration`.
          headers:
            X-Request-Id: *requestId
            Cache-Control: *text
            x-amz-bucket-region: {schema: {type: string, const: us-east-1}}
          content:
            application/xml: {}
        4XX: *s3Error
        5XX: *s3Error
    head:
      operationId: headBucket
      summary: S3's HeadBucket
      tags: [objects]
      responses: *bucketResponses

  /{origin}/{path}:
    parameters: &inOrigin
      - &origin {$ref: "#/components/parameters/origin"}
      - &path {$ref: "#/components/parameters/path"}
    get:
      operationId: getObject
      summary: An object, or ranges of it
      description: |
        Under a hub origin the path is `[datasets/]ORG/NAME/resolve/REVISION/FILE`, with its slashes
        as they are. A failure after the status was sent closes the connection or resets the stream.
      tags: [objects]
      parameters: &objectParameters
        - &range {$ref: "#/components/parameters/Range"}
        - &ifRange {$ref: "#/components/parameters/If-Range"}
        - &ifMatch {$ref: "#/components/parameters/If-Match"}
        - &ifNoneMatch {$ref: "#/components/parameters/If-None-Match"}
        - {name: If-Modified-Since, in: header, schema: {type: string}}
        - {name: If-Unmodified-Since, in: header, schema: {type: string}}
        - &maxAge {$ref: "#/components/parameters/Cache-Control"}
        - name: partNumber
          in: query
          description: As in S3. The one part is the whole object.
          schema: {type: integer, const: 1}
      responses: &objectResponses
        "200":
          description: The object, under its own `Content-Type`.
          headers: &objectHeaders
            X-Request-Id: *requestId
            ETag: &etag {$ref: "#/components/headers/ETag"}
            Cache-Status: &cacheStatus {$ref: "#/components/headers/Cache-Status"}
            Age: &age {$ref: "#/components/headers/Age"}
            Accept-Ranges: &acceptRanges {schema: {type: string, const: bytes}}
            Content-Range: &contentRange {$ref: "#/components/headers/Content-Range"}
            Last-Modified: *text
            Cache-Control: *text
            Expires: *text
            Vary: *text
            Content-Disposition: *text
            Content-Language: *text
            Nearshard-Release: &release {$ref: "#/components/headers/Nearshard-Release"}
            Nearshard-Object-Hash:
              description: For a release's or a hub's file, the number by which its blocks are placed.
              schema: {type: string, pattern: "^[0-9]+$"}
            X-Repo-Commit: {description: For a hub's file., schema: {type: string}}
            x-amz-mp-parts-count: {description: With partNumber., schema: {type: integer, const: 1}}
          content:
            "*/*": {}
        "206":
          description: One range, or several as `multipart/byteranges`.
          headers: *objectHeaders
          content:
            "*/*": {}
        "304": {description: The client has this version., headers: *objectHeaders}
        4XX: *s3Error
        5XX: *s3Error
    head:
      operationId: headObject
      summary: An object's size and version
      tags: [objects]
      parameters: &headParameters [*ifMatch, *ifNoneMatch, *maxAge]
      responses: &headResponses
        "200": {description: The headers of a GET., headers: *objectHeaders}
        "304": {description: The client has this version., headers: *objectHeaders}
        4XX: *s3Error
        5XX: *s3Error

  /releases/{name}/{path}:
    parameters: &inRelease
      - &releaseOrAlias {$ref: "#/components/parameters/releaseOrAlias"}
      - *path
    get:
      operationId: getReleaseFile
      summary: A frozen file, or ranges of it
      description: Its ETag is its SHA-256. The request must be admitted to every origin of the release.
      tags: [objects]
      parameters: *objectParameters
      responses: *objectResponses
    head:
      operationId: headReleaseFile
      summary: A frozen file's size and SHA-256
      tags: [objects]
      parameters: *headParameters
      responses: *headResponses

  /v1/rows/{origin}/{path}:
    parameters: *inOrigin
    get:
      operationId: getRows
      summary: Rows of a table, in the order asked and of one version
      tags: [tensors]
      parameters: &getRowsParameters
        - &tensor {$ref: "#/components/parameters/tensor"}
        - name: ids
          in: query
          description: Positions from 0.
          explode: false
          schema: {$ref: "#/components/schemas/Positions"}
        - name: key
          in: query
          description: In place of `ids`, for a packed table.
          schema: {type: array, items: {type: string}}
        - &missing {name: missing, in: query, schema: {$ref: "#/components/schemas/Missing"}}
        - &dtype {name: dtype, in: query, schema: {$ref: "#/components/schemas/Conversion"}}
        - &pool {name: pool, in: query, schema: {$ref: "#/components/schemas/Pool"}}
        - name: offsets
          in: query
          description: Where each bag starts among the ids or keys.
          explode: false
          schema: {$ref: "#/components/schemas/Positions"}
        - {name: weights, in: query, explode: false, schema: {$ref: "#/components/schemas/Weights"}}
        - &format
          name: format
          in: query
          schema: {type: string, enum: [raw, npy, safetensors, json], default: raw}
        - *ifMatch
        - *ifNoneMatch
        - &ifFileMatch {$ref: "#/components/parameters/Nearshard-If-File-Match"}
        - *maxAge
      responses: &getRowsResponses
        "200": &rows
          description: JSON for `format=json`, and otherwise little-endian bytes.
          headers: &tableHeaders
            X-Request-Id: *requestId
            ETag: *etag
            Cache-Status: *cacheStatus
            Age: *age
            Cache-Control: *text
            Expires: *text
            Vary: *text
            Accept-Ranges: *acceptRanges
            Content-Range: *contentRange
            Nearshard-Release: *release
            Nearshard-Dtype: {description: Of the rows or slice., schema: {type: string, examples: [F32]}}
            Nearshard-Shape:
              description: Of the rows or slice; empty for a scalar.
              schema: {type: string, pattern: "^([0-9]+(,[0-9]+)*)?$"}
            Nearshard-Missing: {description: How many keys the tables lack., schema: {type: integer}}
            Nearshard-File-ETag: {description: The file's ETag on the object route., schema: {type: string}}
          content:
            application/octet-stream: {}
            application/json: {schema: {$ref: "#/components/schemas/Rows"}}
        "304": &unchangedTable {description: The client has this version., headers: *tableHeaders}
        4XX: *problem
        5XX: *problem
    post:
      operationId: postRows
      summary: The same, with the ids or keys in the body
      tags: [tensors]
      parameters: &postRowsParameters
        - *tensor
        - name: by
          in: query
          description: Says that the numbers of a binary body are keys.
          schema: {type: string, const: key}
        - *missing
        - *dtype
        - *pool
        - *format
        - *ifMatch
        - *ifFileMatch
        - *maxAge
      requestBody: &rowsBody
        description: JSON, or unsigned 64-bit little-endian numbers.
        required: true
        content:
          application/octet-stream: {}
          application/json: {schema: {$ref: "#/components/schemas/RowsQuestion"}}
      responses: &postRowsResponses {"200": *rows, 4XX: *problem, 5XX: *problem}

  /v1/rows/releases/{name}/{path}:
    parameters: *inRelease
    get:
      operationId: getReleaseRows
      summary: Rows of a release's table
      tags: [tensors]
      parameters: *getRowsParameters
      responses: *getRowsResponses
    post:
      operationId: postReleaseRows
      summary: The same, with the ids or keys in the body
      tags: [tensors]
      parameters: *postRowsParameters
      requestBody: *rowsBody
      responses: *postRowsResponses

  /v1/rows/{origin}:
    parameters: [*origin]
    post:
      operationId: postLookups
      summary: Rows of several tables
      description: The query gives defaults for all look-ups. If one fails, the request does.
      tags: [tensors]
      parameters: &lookupsParameters [*dtype, *pool, *missing]
      requestBody: &lookupsBody
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/Lookups"}}
      responses: &lookupsResponses
        "200":
          description: A safetensors file, with a tensor for each name and perhaps `NAME.missing`.
          headers: *tableHeaders
          content:
            application/octet-stream: {}
        4XX: *problem
        5XX: *problem

  /v1/rows/releases/{name}:
    parameters: [*releaseOrAlias]
    post:
      operationId: postReleaseLookups
      summary: Rows of several tables, all of one release
      tags: [tensors]
      parameters: *lookupsParameters
      requestBody: *lookupsBody
      responses: *lookupsResponses

  /v1/tensors/{origin}/{path}:
    parameters: *inOrigin
    get:
      operationId: getTensors
      summary: A file's list of tensors, or with options a tensor or a slice
      tags: [tensors]
      parameters: &tensorParameters
        - *tensor
        - *dtype
        - name: dim
          in: query
          description: The dimension to cut along; -1 is the last.
          schema: {type: integer, default: 0}
        - {name: start, in: query, schema: {type: integer, minimum: 0, default: 0}}
        - {name: stop, in: query, description: The first position left out., schema: {type: integer, minimum: 0}}
        - name: part
          in: query
          description: With `parts`, in place of `start` and `stop`. From 0, as numpy.array_split divides.
          schema: {type: integer, minimum: 0}
        - {name: parts, in: query, schema: {type: integer, minimum: 1}}
        - *range
        - *ifRange
        - *ifMatch
        - *ifNoneMatch
        - *ifFileMatch
        - *maxAge
      responses: &tensorResponses
        "200":
          description: The list, or the slice as a contiguous little-endian array.
          headers: *tableHeaders
          content:
            application/json: {schema: {$ref: "#/components/schemas/Tensors"}}
            application/octet-stream: {}
        "206":
          description: One range of the slice's bytes.
          headers: *tableHeaders
          content:
            application/octet-stream: {}
        "304": *unchangedTable
        4XX: *problem
        5XX: *problem

  /v1/tensors/releases/{name}/{path}:
    parameters: *inRelease
    get:
      operationId: getReleaseTensors
      summary: The same for a release's file
      tags: [tensors]
      parameters: *tensorParameters
      responses: *tensorResponses

  /{origin}/api/{type}/{owner}/{repository}:
    parameters:
      - *origin
      - &hubType {name: type, in: path, required: true, schema: {type: string, enum: [models, datasets, spaces]}}
      - &hubOwner {name: owner, in: path, required: true, schema: {type: string}}
      - &hubRepository {name: repository, in: path, required: true, schema: {type: string}}
    get:
      operationId: getHubDescription
      summary: A repository's description at `main`
      tags: [hub]
      security: &hubSecurity [{}, {hubToken: []}, {originToken: []}, {clientCertificate: []}]
      responses: &hubDocument
        "200":
          description: The Hub's own document.
          headers: &hubHeaders
            X-Request-Id: *requestId
            Cache-Control: *text
            Cache-Status: *cacheStatus
            Age: *age
            Link: {description: Leads to a tree's next page., schema: {type: string}}
          content:
            application/json: {schema: {type: object}}
        4XX: &hubError {$ref: "#/components/responses/HubError"}
        5XX: *hubError

  /{origin}/api/{type}/{owner}/{repository}/revision/{revision}:
    parameters: &atRevision
      - *origin
      - *hubType
      - *hubOwner
      - *hubRepository
      - &revision {name: revision, in: path, required: true, schema: {type: string}}
    get:
      operationId: getHubRevision
      summary: A repository's description at a branch, tag or commit
      tags: [hub]
      security: *hubSecurity
      responses: *hubDocument

  /{origin}/api/{type}/{owner}/{repository}/refs:
    parameters: &inRepository [*origin, *hubType, *hubOwner, *hubRepository]
    get:
      operationId: getHubRefs
      summary: A repository's branches and tags
      tags: [hub]
      security: *hubSecurity
      responses: *hubDocument

  /{origin}/api/{type}/{owner}/{repository}/auth-check:
    parameters: *inRepository
    get:
      operationId: checkHubAccess
      summary: Whether the caller would be served
      tags: [hub]
      security: *hubSecurity
      responses:
        "200": {description: It would., headers: *usual}
        4XX: *hubError
        5XX: *hubError

  /{origin}/api/{type}/{owner}/{repository}/tree/{revision}:
    parameters: *atRevision
    get:
      operationId: getHubTree
      summary: A page of a revision's files
      description: A folder's path may follow the revision.
      tags: [hub]
      security: *hubSecurity
      parameters:
        - {name: recursive, in: query, schema: {type: boolean, default: false}}
        - {name: expand, in: query, schema: {type: boolean, default: false}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000}}
        - {name: cursor, in: query, description: From `Link`., schema: {type: string}}
      responses: &hubEntries
        "200":
          description: The Hub's own entries.
          headers: *hubHeaders
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/HubEntry"}}}
        4XX: *hubError
        5XX: *hubError

  /{origin}/api/{type}/{owner}/{repository}/paths-info/{revision}:
    parameters: *atRevision
    post:
      operationId: postHubPaths
      summary: The entries of certain paths
      tags: [hub]
      security: *hubSecurity
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            schema:
              type: object
              properties:
                paths: {type: array, maxItems: 1000, items: {type: string}}
      responses: *hubEntries

  /v1/resolve/{name}:
    servers: *both
    parameters: [*releaseOrAlias]
    get:
      operationId: resolveRelease
      summary: The release that a name stands for
      tags: [releases]
      security: &eitherSecurity
        - {}
        - adminToken: []
        - originToken: []
        - clientCertificate: []
        - s3Signature: []
        - pullSecret: []
      parameters:
        - {name: files, in: query, description: "With any value, adds the files.", schema: {type: string}}
      responses:
        "200":
          description: The release.
          headers: {X-Request-Id: *requestId, Cache-Control: *text, Nearshard-Release: *release}
          content:
            application/json: {schema: {$ref: "#/components/schemas/Resolution"}}
        4XX: *problem
        5XX: *problem

  /v1/ring:
    servers: *both
    get:
      operationId: getRing
      summary: The members, as this node sees them
      tags: [cluster]
      security: &adminSecurity [{}, {adminToken: []}]
      responses: &ringResponses
        "200":
          description: The ring.
          headers: *usual
          content:
            application/json: {schema: {$ref: "#/components/schemas/Ring"}}
        4XX: *problem
        5XX: *problem

  /v1/ring/{origin}/{path}:
    servers: *both
    parameters: *inOrigin
    get:
      operationId: getOwners
      summary: The members, and the owners of an object's blocks
      tags: [cluster]
      security: *eitherSecurity
      parameters: &ownersParameters
        - name: first
          in: query
          description: The first block to list, such as an earlier reply's `next`.
          schema: {type: integer, minimum: 0, default: 0}
      responses: *ringResponses

  /v1/ring/releases/{name}/{path}:
    servers: *both
    parameters: *inRelease
    get:
      operationId: getReleaseOwners
      summary: The same for a release's file
      tags: [cluster]
      security: *eitherSecurity
      parameters: *ownersParameters
      responses: *ringResponses

  /metrics:
    servers: &adminOnly [*admin]
    get:
      operationId: getMetrics
      summary: This node's metrics, as metrics.md lists them
      tags: [cluster]
      security: [{}, {adminToken: []}, {metricsToken: []}]
      responses:
        "200":
          description: Prometheus's text format.
          headers: *usual
          content:
            text/plain: {schema: {type: string}}
        4XX: *problem
        5XX: *problem

  /v1/status:
    servers: *adminOnly
    get:
      operationId: getStatus
      summary: What the cluster did in the last seconds, as status.md explains it
      tags: [cluster]
      security: *adminSecurity
      parameters:
        - {name: window, in: query, description: From 1s to 2m., schema: {type: string, default: 10s}}
        - {name: history, in: query, schema: {type: boolean, default: false}}
      responses:
        "200":
          description: The report.
          headers: *usual
          content:
            application/json: {schema: {$ref: "#/components/schemas/Status"}}
        4XX: *problem
        5XX: *problem

  /v1/disks:
    servers: *adminOnly
    get:
      operationId: getDisks
      summary: The state of this node's disks
      tags: [cluster]
      security: *adminSecurity
      responses:
        "200":
          description: The disks.
          headers: *usual
          content:
            application/json: {schema: {$ref: "#/components/schemas/Disks"}}
        4XX: *problem
        5XX: *problem

  /v1/traffic:
    servers: *adminOnly
    get:
      operationId: getTraffic
      summary: What the members have fetched from origins since they started
      tags: [cluster]
      security: *adminSecurity
      responses:
        "200":
          description: The sum.
          headers: *usual
          content:
            application/json: {schema: {$ref: "#/components/schemas/Traffic"}}
        4XX: *problem
        5XX: *problem

  /v1/purge:
    servers: *adminOnly
    post:
      operationId: purge
      summary: Make every node fetch an object or a prefix again
      tags: [objects]
      security: *adminSecurity
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/PurgeOrder"}}
      responses:
        "200":
          description: It is complete if `missed` is empty.
          headers: *usual
          content:
            application/json: {schema: {$ref: "#/components/schemas/Purge"}}
        4XX: *problem
        5XX: *problem

  /v1/drain/{node}:
    servers: *adminOnly
    parameters:
      - {name: node, in: path, required: true, description: A member's id., schema: {type: string}}
    get:
      operationId: getDrain
      summary: How far a member is in handing its data over
      tags: [cluster]
      security: *adminSecurity
      responses: &drainResponses
        "200":
          description: The drain.
          headers: *usual
          content:
            application/json: {schema: {$ref: "#/components/schemas/Drain"}}
        4XX: *problem
        5XX: *problem
    post:
      operationId: startDrain
      summary: Make a member hand its data over
      tags: [cluster]
      security: *adminSecurity
      responses: *drainResponses

  /v1/jobs:
    servers: *adminOnly
    get:
      operationId: listJobs
      summary: The jobs, oldest first
      tags: [jobs]
      security: *adminSecurity
      responses:
        "200":
          description: The jobs, without the progress of those that run.
          headers: *usual
          content:
            application/json: {schema: {$ref: "#/components/schemas/Jobs"}}
        4XX: *problem
        5XX: *problem
    post:
      operationId: startJob
      summary: Warm files or rows, or make a release
      tags: [jobs]
      security: *adminSecurity
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/JobOrder"}}
      responses:
        "200":
          description: The job, once it has begun; or with `dry_run` the estimate.
          headers: *usual
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/Job"
                  - $ref: "#/components/schemas/Estimate"
        4XX: *problem
        5XX: *problem

  /v1/jobs/{id}:
    servers: *adminOnly
    parameters: &ofJob
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      operationId: getJob
      summary: A job, with its progress
      tags: [jobs]
      security: *adminSecurity
      responses: &jobResponses
        "200":
          description: The job.
          headers: *usual
          content:
            application/json: {schema: {$ref: "#/components/schemas/Job"}}
        4XX: *problem
        5XX: *problem

  /v1/jobs/{id}/cancel:
    servers: *adminOnly
    parameters: *ofJob
    post:
      operationId: cancelJob
      summary: Cancel a job
      tags: [jobs]
      security: *adminSecurity
      responses: *jobResponses

  /v1/jobs/{id}/rate:
    servers: *adminOnly
    parameters: *ofJob
    post:
      operationId: setJobRate
      summary: Change a running job's rate limit
      tags: [jobs]
      security: *adminSecurity
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/RateOrder"}}
      responses: *jobResponses

  /v1/releases:
    servers: *adminOnly
    get:
      operationId: listReleases
      summary: The releases, with what each member holds
      tags: [releases]
      security: *adminSecurity
      responses:
        "200":
          description: The releases.
          headers: *usual
          content:
            application/json: {schema: {$ref: "#/components/schemas/Releases"}}
        4XX: *problem
        5XX: *problem

  /v1/releases/{name}:
    servers: *adminOnly
    parameters: [*releaseOrAlias]
    get:
      operationId: getRelease
      summary: A release, with its files
      tags: [releases]
      security: *adminSecurity
      parameters:
        - name: wait
          in: query
          description: With any value, waits for nodes that are checking their share.
          schema: {type: string}
      responses:
        "200":
          description: The release.
          headers: *usual
          content:
            application/json: {schema: {$ref: "#/components/schemas/Release"}}
        4XX: *problem
        5XX: *problem

  /v1/releases/{name}/manifest:
    servers: *adminOnly
    parameters: [*releaseOrAlias]
    get:
      operationId: getManifest
      summary: A complete release as a manifest
      tags: [releases]
      security: *adminSecurity
      responses:
        "200":
          description: What a job takes as `manifest`.
          headers: *usual
          content:
            application/json: {schema: {$ref: "#/components/schemas/Manifest"}}
        4XX: *problem
        5XX: *problem

  /v1/releases/{name}/drop:
    servers: *adminOnly
    parameters: &named
      - {name: name, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}}
    post:
      operationId: dropRelease
      summary: Remove a release that no alias points to
      tags: [releases]
      security: *adminSecurity
      responses:
        "200":
          description: It is gone.
          headers: *usual
          content:
            application/json: {schema: {$ref: "#/components/schemas/Dropped"}}
        4XX: *problem
        5XX: *problem

  /v1/prune:
    servers: *adminOnly
    post:
      operationId: pruneReleases
      summary: Remove all but the newest releases
      tags: [releases]
      security: *adminSecurity
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/PruneOrder"}}
      responses:
        "200":
          description: What became of each.
          headers: *usual
          content:
            application/json: {schema: {$ref: "#/components/schemas/Pruned"}}
        4XX: *problem
        5XX: *problem

  /v1/aliases:
    servers: *adminOnly
    get:
      operationId: listAliases
      summary: The aliases
      tags: [releases]
      security: *adminSecurity
      responses:
        "200":
          description: The aliases.
          headers: *usual
          content:
            application/json: {schema: {$ref: "#/components/schemas/Aliases"}}
        4XX: *problem
        5XX: *problem

  /v1/aliases/{name}:
    servers: *adminOnly
    parameters: *named
    post:
      operationId: switchAlias
      summary: Make an alias, or point it to another release
      tags: [releases]
      security: *adminSecurity
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/SwitchOrder"}}
      responses: &switchResponses
        "200":
          description: What changed.
          headers: *usual
          content:
            application/json: {schema: {$ref: "#/components/schemas/Switch"}}
        4XX: *problem
        5XX: *problem

  /v1/aliases/{name}/rollback:
    servers: *adminOnly
    parameters: *named
    post:
      operationId: rollBackAlias
      summary: Point an alias to its previous release
      tags: [releases]
      security: *adminSecurity
      requestBody:
        content:
          application/json: {schema: {$ref: "#/components/schemas/RollbackOrder"}}
      responses: *switchResponses

  /v1/aliases/{name}/delete:
    servers: *adminOnly
    parameters: *named
    post:
      operationId: deleteAlias
      summary: Remove an alias
      tags: [releases]
      security: *adminSecurity
      responses: *switchResponses

components:
  securitySchemes:
    adminToken:
      type: http
      scheme: bearer
      description: For the admin listener. A node without one serves only its own machine there.
    metricsToken: {type: http, scheme: bearer, description: From `metrics_token_file`.}
    originToken: {type: http, scheme: bearer, description: From an origin's `client_token_file`.}
    hubToken: {type: http, scheme: bearer, description: "The caller's own, for a private or gated repository."}
    clientCertificate: {type: mutualTLS, description: That leads to an origin's `client_ca_file`.}
    s3Signature:
      type: apiKey
      in: header
      name: Authorization
      description: AWS Signature Version 4, or a presigned URL, with one of an origin's S3 keys. Not for POST.
    pullSecret: {type: apiKey, in: header, name: Nearshard-Pull-Secret, description: For a CDN.}

  parameters:
    origin:
      name: origin
      in: path
      required: true
      description: A name that the node was given as `--origin NAME=URL`.
      schema: {type: string}
    releaseOrAlias:
      name: name
      in: path
      required: true
      description: A release or an alias.
      schema: &name {$ref: "#/components/schemas/Name"}
    path:
      name: path
      in: path
      required: true
      description: Up to 2,048 bytes, with no `.`, `..` or empty part.
      schema: {type: string, minLength: 1, maxLength: 2048}
    tensor:
      name: tensor
      in: query
      description: May be left out if the file has only one, or only one of two or more dimensions.
      schema: {type: string}
    Range: {name: Range, in: header, schema: {type: string, examples: [bytes=0-99]}}
    If-Range: {name: If-Range, in: header, schema: {type: string}}
    If-Match: {name: If-Match, in: header, description: Another version gets 412., schema: {type: string}}
    If-None-Match: {name: If-None-Match, in: header, schema: {type: string}}
    Nearshard-If-File-Match:
      name: Nearshard-If-File-Match
      in: header
      description: As If-Match, with the file's ETag from the object route.
      schema: {type: string}
    Cache-Control:
      name: Cache-Control
      in: header
      description: "`no-cache` or `max-age` makes the node check an older copy with the origin."
      schema: {type: string}

  headers:
    X-Request-Id:
      required: true
      description: The request's own if it has this form, or else a new one.
      schema: {type: string, pattern: "^[A-Za-z0-9_.:/+=@-]{1,128}$"}
    ETag: {required: true, schema: {type: string, pattern: '^".*"$'}}
    Age: {required: true, schema: {type: integer, minimum: 0}}
    Cache-Status:
      required: true
      description: As in RFC 9211. `detail` is the farthest tier needed by the time the reply began.
      schema:
        type: string
        pattern: "^nearshard; (hit|fwd=(uri-miss|stale|partial))(; ttl=-[0-9]+)?; detail=(ram|disk|peer|origin)$"
    Content-Range: {schema: {type: string, pattern: '^bytes ([0-9]+-[0-9]+|\*)/[0-9]+$'}}
    Nearshard-Release: {description: "The release that was read, also through an alias.", schema: *name}

  responses:
    Line:
      description: A line of text.
      headers: *usual
      content:
        text/plain: {schema: {type: string}}
    Problem:
      description: &errors |
        | Status | Cause |
        |---|---|
        | 400 | A bad path, id, option or body, or an operation that the state of things rules out |
        | 401 | A token is missing or wrong |
        | 403 | Other credentials are missing or wrong; an admin call from elsewhere; the origin refused |
        | 404 | No such origin, object, tensor, key, release, job, member or route |
        | 405 | `Allow` lists the methods |
        | 412 | Another version, or another change came first |
        | 413 | Over a limit, or no room for a release |
        | 416 | A range outside the object |
        | 422 | A damaged tensor file |
        | 500 | A system call failed |
        | 501 | An S3 operation that is not served |
        | 502, 504 | The origin or a member failed, or did not answer in time |
        | 503 | Overload; try again after `Retry-After` |
        | 508 | The request has passed through this node already |
      headers: &errorHeaders
        X-Request-Id: *requestId
        Cache-Control: *text
        WWW-Authenticate: {description: With 401., schema: {type: string, pattern: "^Bearer "}}
        Allow: {description: With 405., schema: {type: string}}
        ETag: {description: "With 412, the current one.", schema: {type: string}}
        Content-Range: *contentRange
        Retry-After: {description: With 503., schema: {type: integer}}
        x-amz-bucket-region: {description: For a bucket., schema: {type: string}}
        X-Error-Code: {description: "The Hub's, for a hub origin.", schema: {type: string}}
        X-Error-Message: {description: For a hub origin., schema: {type: string}}
        X-Repo-Commit: {description: The commit that lacks a hub's file., schema: {type: string}}
      content:
        application/problem+json: &problemBody {schema: {$ref: "#/components/schemas/Problem"}}
    S3Error:
      description: *errors
      headers: *errorHeaders
      content:
        application/xml: {schema: {$ref: "#/components/schemas/S3Error"}}
        application/problem+json: *problemBody # If it is refused before it reaches the route.
    HubError:
      description: The same statuses, in the form that the Hub's clients read.
      headers: *errorHeaders
      content:
        application/json: {schema: {type: object, required: [error], properties: {error: {type: string}}}}
        application/problem+json: *problemBody

  schemas:
    Problem:
      description: As in RFC 9457.
      type: object
      required: [type, title, status, detail]
      properties:
        type: {type: string, const: "about:blank"}
        title: &string {type: string}
        status: {type: integer, minimum: 400, maximum: 599}
        detail: {type: string, description: The cause.}
    S3Error:
      type: object
      xml: {name: Error}
      required: [Code, Message, Resource]
      properties:
        Code: {type: string, examples: [NoSuchKey]}
        Message: *string
        Resource: *string

    Name: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"}
    Count: &count {type: integer, format: int64, minimum: 0}
    Positions: {type: array, items: *count}
    Weights: {type: array, description: "One for each id or key, with `pool=sum`.", items: {type: number}}
    Conversion: {type: string, description: The type to convert to., enum: [F32, F16, BF16]}
    Pool: {type: string, description: Gives one row for each bag., enum: [sum, mean]}
    Missing:
      description: Whether a key that the table lacks gets a 404 or a row of zeros.
      type: string
      enum: [error, zero]
      default: error
    Keys:
      description: A number stands for its decimal spelling.
      type: array
      items: {type: [string, integer]}
    RowsQuestion:
      description: Has `ids` or `keys`. Nothing may be in the query too.
      type: object
      additionalProperties: false
      properties:
        ids: &positions {$ref: "#/components/schemas/Positions"}
        keys: &keys {$ref: "#/components/schemas/Keys"}
        offsets: *positions
        weights: &weights {$ref: "#/components/schemas/Weights"}
        tensor: *string
        dtype: &conversion {$ref: "#/components/schemas/Conversion"}
        pool: &poolName {$ref: "#/components/schemas/Pool"}
        missing: &missingName {$ref: "#/components/schemas/Missing"}
    Lookups:
      type: object
      required: [lookups]
      additionalProperties: false
      properties:
        lookups:
          type: array
          minItems: 1
          maxItems: 256
          items:
            type: object
            required: [name, path]
            additionalProperties: false
            properties:
              name: {type: string, description: Of its tensor in the reply., maxLength: 256}
              path: {type: string, description: Not percent-encoded.}
              ids: *positions
              keys: *keys
              offsets: *positions
              weights: *weights
              tensor: *string
              dtype: *conversion
              pool: *poolName
              missing: *missingName
    Rows:
      type: object
      required: [dtype, shape, rows]
      properties:
        dtype: *string
        shape: *positions
        rows:
          description: Nested as `shape` says. What is not finite is "NaN", "Infinity" or "-Infinity".
          type: array
        missing: {$ref: "#/components/schemas/Positions", description: Of the keys that gave zeros.}
    Tensors:
      type: object
      required: [tensors, metadata]
      properties:
        tensors:
          type: array
          items:
            type: object
            required: [name, dtype, shape, file, offset, size]
            properties:
              name: *string
              dtype: {type: string, examples: [F32, Q4_K]}
              shape: *positions
              file: {type: string, description: Relative to the folder of the path.}
              offset: *count
              size: *count
        metadata: {type: object, description: The file's own.}
    HubEntry:
      type: object
      required: [type, path]
      additionalProperties: true
      properties:
        type: {type: string, enum: [file, directory]}
        path: *string
        oid: *string
        size: *count

    Ring:
      type: object
      required: [placement_version, block_size, replicas, node, digest, members]
      properties:
        placement_version: *count
        block_size: *count
        replicas: *count
        node: {type: string, description: The one that answers.}
        digest: {type: string, description: The same on nodes that place blocks alike.}
        members:
          type: array
          items:
            type: object
            required: [id, url, zone, weight, self, placed, health, state, share, problems]
            properties:
              id: *string
              url: &maybeString {type: [string, "null"]}
              zone: *maybeString
              weight: *count
              self: &boolean {type: boolean}
              placed: *boolean
              health: {type: string, enum: [up, down]}
              state: {type: string, enum: [member, vanished, leaving, gone]}
              share: {type: number, minimum: 0, maximum: 1}
              problems: &strings {type: array, items: *string}
        object:
          description: If one was named.
          type: object
          required: [size, block_count, blocks, next]
          properties:
            size: &maybeCount {type: [integer, "null"], format: int64, minimum: 0}
            block_count: *count
            next: *maybeCount
            blocks:
              type: array
              items:
                type: object
                required: [block, owners, stand_ins]
                properties: {block: *count, owners: *strings, stand_ins: *strings}
    Status:
      type: object
      required:
        [node, time_ms, window_seconds, members, answering, verdict, cluster, tiers, routes, nodes,
         hottest, history, jobs, release_count, releases]
      properties:
        node: *string
        time_ms: *count
        window_seconds: *count
        members: *count
        answering: *count
        verdict:
          type: object
          required: [slow_part, node, summary, waiting]
          properties:
            slow_part: {type: string, enum: [origin, disk, network, none]}
            node: *maybeString
            summary: *string
            waiting: &waiting
              type: object
              required: [origin, disk, peer, client]
              properties:
                origin: &figure {type: number, minimum: 0}
                disk: *figure
                peer: *figure
                client: *figure
        cluster: {$ref: "#/components/schemas/Activity"}
        tiers:
          type: array
          items:
            type: object
            required: [tier, bytes_per_second, requests_per_second, latency]
            properties:
              tier: {type: string, enum: [ram, disk, peer, origin]}
              bytes_per_second: *count
              requests_per_second: *figure
              latency: &latency {$ref: "#/components/schemas/Latency"}
        routes:
          type: array
          items:
            type: object
            required: [route, requests_per_second, latency]
            properties:
              route: {type: string, enum: [objects, rows, tensors]}
              requests_per_second: *figure
              latency: *latency
        nodes:
          type: array
          maxItems: 100
          items:
            type: object
            required: [id, url, zone, state, health, share, problems, version, uptime_seconds, activity]
            properties:
              id: *string
              url: *maybeString
              zone: *maybeString
              state: *string
              health: {type: string, enum: [up, down, silent]}
              share: *figure
              problems: *strings
              version: *maybeString
              uptime_seconds: *maybeCount
              activity: {anyOf: [{$ref: "#/components/schemas/Activity"}, {type: "null"}]}
        hottest:
          type: array
          items:
            type: object
            required: [origin, path, protected, size, requests_per_second]
            properties:
              origin: *string
              path: *maybeString
              protected: *boolean
              size: *maybeCount
              requests_per_second: *figure
        history:
          type: [object, "null"]
          required: [step_seconds, points]
          properties:
            step_seconds: *count
            points:
              description: The oldest first. Null before any node ran.
              type: array
              items:
                type: [object, "null"]
                required: [requests_per_second, bytes_per_second, latency]
                properties:
                  requests_per_second: *figure
                  bytes_per_second:
                    type: object
                    properties: {ram: *count, disk: *count, peer: *count, origin: *count}
                  latency: *latency
        jobs:
          type: array
          items:
            type: object
            required: [id, state, targets, release, bytes, started_ms, progress, error]
            properties:
              id: *string
              state: &jobState {type: string, enum: [running, done, failed, cancelled]}
              targets: *strings
              release: *maybeString
              bytes: *count
              started_ms: *count
              progress: &maybeShare {type: [number, "null"], minimum: 0, maximum: 1}
              error: *maybeString
        release_count: *count
        releases:
          type: array
          items:
            type: object
            required: [release, state, aliases, bytes, file_count, copies, short_bytes, missing_bytes, map]
            properties:
              release: *string
              state: &releaseState {type: string, enum: [warming, complete, degraded]}
              aliases: *strings
              bytes: *count
              file_count: *count
              copies: *count
              short_bytes: *count
              missing_bytes: *count
              map:
                type: object
                required: [blocks, blocks_per_cell, short, missing, files]
                properties:
                  blocks: *count
                  blocks_per_cell: *count
                  short: {type: array, items: *count}
                  missing: {type: array, items: *count}
                  files:
                    type: array
                    items: {type: object, required: [cell, path], properties: {cell: *count, path: *string}}
    Activity:
      type: object
      properties:
        requests_per_second: *figure
        errors_per_second: *figure
        bytes_per_second: *count
        origin_bytes_per_second: *count
        hit_ratio: *maybeShare
        row_hit_ratio: *maybeShare
        latency: *latency
        connections: *count
        ram_bytes: *count
        ram_limit_bytes: *count
        disk_bytes: *count
        disk_limit_bytes: *count
        waiting: *waiting
    Latency:
      description: Null without a request.
      type: [object, "null"]
      required: [p50_ms, p95_ms, p99_ms]
      properties: {p50_ms: *figure, p95_ms: *figure, p99_ms: *figure}
    Disks:
      type: object
      required: [disks]
      properties:
        disks:
          type: array
          items:
            type: object
            required: [path, class, state, error, size_bytes, used_bytes, pinned_bytes]
            properties:
              path: *string
              class: *string
              state: {type: string, enum: [ok, full, budget_spent, failed, hung]}
              error: *maybeString
              size_bytes: *count
              used_bytes: *count
              pinned_bytes: *count
              written_today_bytes: *count
              daily_budget_bytes: *count
              written_bytes: *count
              scrubbed_bytes: *count
              errors: *count
              checksum_failures: *count
              outages: *count
              segments_received: *count
    Traffic:
      type: object
      required: [origin_bytes, nodes]
      properties:
        origin_bytes: *count
        nodes: {type: integer, description: How many answered.}
    PurgeOrder:
      type: object
      required: [target]
      additionalProperties: false
      properties:
        target: {type: string, description: "`ORIGIN/PATH`, or a prefix with a final slash."}
    Purge:
      type: object
      required: [target, generation, reached, missed]
      properties:
        target: *string
        generation: *count
        reached: *strings
        missed:
          type: array
          items:
            type: object
            required: [node, error]
            properties: {node: *string, error: *string}
    Drain:
      type: object
      required: [node, state, total_bytes, handed_bytes, failed_bytes, error]
      properties:
        node: *string
        state: {type: string, enum: [none, running, done, failed]}
        total_bytes: *count
        handed_bytes: *count
        failed_bytes: *count
        error: *maybeString

    Rate:
      description: Bytes a second, from 64 KiB to 1 TiB; or 0 for no limit.
      type: integer
      format: int64
      anyOf: [{const: 0}, {minimum: 65536, maximum: 1099511627776}]
    RateOrder:
      type: object
      required: [rate]
      properties:
        rate: &rate {$ref: "#/components/schemas/Rate"}
    JobOrder:
      description: Has `targets`, a `manifest`, or both.
      type: object
      additionalProperties: false
      properties:
        targets:
          description: Each is `ORIGIN/PATH`, or a prefix with a final slash.
          type: array
          maxItems: 100000
          items: *string
        include: &patterns {type: array, maxItems: 256, items: *string}
        exclude: *patterns
        manifest: {$ref: "#/components/schemas/Manifest"}
        ids: {$ref: "#/components/schemas/Positions", description: Only these rows of one table.}
        keys: *keys
        tensor: *string
        release: *name
        copies: {type: integer, description: For a release., minimum: 1, maximum: 8}
        rate: *rate
        timeout_ms: {type: integer, minimum: 100, maximum: 86400000}
        dry_run: *boolean
    Jobs:
      type: object
      required: [jobs]
      properties:
        jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
    Job:
      type: object
      required: [id, state, targets, release, node, started_ms, files, bytes, copies, rate, timeout_ms, warnings]
      properties:
        id: *string
        state: *jobState
        cancelling: *boolean
        error: *maybeString
        targets: {type: array, description: The first 8., items: *string}
        release: *maybeString
        digest: &digest {type: [string, "null"], pattern: "^sha256:[0-9a-f]{64}$"}
        repeats: {type: boolean, description: The release was there before.}
        keep_warm: {type: string, description: The kept-warm entry that it is for.}
        turn: *count
        node: {type: string, description: The one that took the request.}
        started_ms: *count
        finished_ms: *count
        files: *count
        bytes: {type: integer, format: int64, description: Of one copy.}
        copies: *count
        rate: *rate
        timeout_ms: *count
        warnings: *strings
        nodes: &shares {type: array, items: {$ref: "#/components/schemas/Share"}}
        hashed_bytes: *count
        bytes_to_hash: *count
    Share:
      description: What one member holds of a job or a release.
      type: object
      required: [node, state, bytes, verified_bytes]
      properties:
        node: *string
        state: {type: string, enum: [unreachable, unknown, reserved, checking, warming, failing, complete]}
        bytes: *count
        verified_bytes: *count
        handing_over_bytes: *count
        ring: *maybeString
        missing: &gaps
          type: array
          items:
            type: object
            required: [path, offset, length]
            properties: {path: *string, offset: *count, length: *count}
        error: *maybeString
    Estimate:
      type: object
      required: [fits, bytes, copies, release, repeats, warnings, files, nodes]
      properties:
        fits: *boolean
        bytes: *count
        copies: *count
        release: *maybeString
        repeats: *boolean
        warnings: *strings
        files:
          type: array
          items:
            type: object
            required: [path, source, size, bytes]
            properties: {path: *string, source: *string, size: *count, bytes: *count}
        nodes:
          type: array
          items:
            type: object
            required: [node, fits, error]
            properties:
              node: *string
              fits: *boolean
              bytes: *count
              cached_bytes: *count
              room_bytes: *count
              shortfall_bytes: *count
              error: *maybeString

    File:
      type: object
      required: [path]
      properties:
        path: *string
        source: {type: string, description: "`ORIGIN/PATH`."}
        size: *count
        sha256: {type: [string, "null"], pattern: "^[0-9a-fA-F]{64}$"}
        etag: *maybeString
        last_modified: *maybeString
        commit: {type: string, description: For a hub's file.}
    Manifest:
      type: object
      required: [files]
      properties:
        nearshard_manifest: {type: integer, const: 1}
        release: *name
        digest: *digest
        created: &time {type: string, format: date-time}
        files: &files {type: array, items: {$ref: "#/components/schemas/File"}}
    Resolution:
      type: object
      required: [release, alias, digest]
      properties: {release: *name, alias: *maybeString, digest: *digest, files: *files}
    Releases:
      type: object
      required: [releases]
      properties:
        releases: {type: array, items: {$ref: "#/components/schemas/Release"}}
    Release:
      description: A list leaves out `alias`, `lineage` and `files`.
      type: object
      required:
        [release, state, problem, digest, file_count, bytes, created, completed, origins, aliases, previous_of, status]
      properties:
        release: *name
        state: *releaseState
        problem: *maybeString
        digest: *digest
        file_count: *count
        bytes: *count
        created: *time
        completed: {type: [string, "null"], format: date-time}
        origins: *strings
        aliases: *strings
        previous_of: *strings
        status:
          type: object
          required:
            [complete, bytes, copies, short_bytes, missing_bytes, survives_one_loss, checking, short, missing, nodes]
          properties:
            complete: *boolean
            bytes: *count
            copies: *count
            short_bytes: {type: integer, format: int64, description: With too few copies.}
            missing_bytes: {type: integer, format: int64, description: With none.}
            survives_one_loss: *boolean
            checking: *boolean
            short: *gaps
            missing: *gaps
            error: *maybeString
            nodes: *shares
        alias: {type: [string, "null"], description: The one by which it was named.}
        lineage:
          type: object
          properties: {job: *string, targets: *strings, from_manifest: *boolean, node: *string, request: *string}
        files: *files
    Dropped:
      type: object
      required: [dropped, missed]
      properties:
        dropped: *name
        missed: &missed {type: array, description: Members that will catch up later., items: *string}
    PruneOrder:
      type: object
      required: [keep]
      additionalProperties: false
      properties:
        keep: *count
        prefix: {type: string, description: Only releases whose names start with this.}
        dry_run: *boolean
    Pruned:
      type: object
      required: [dry_run, dropped, kept, spared]
      properties:
        dry_run: *boolean
        dropped: *strings
        kept: *strings
        spared: {type: array, description: "Older, but in use.", items: *string}
    Aliases:
      type: object
      required: [aliases]
      properties:
        aliases:
          type: array
          items:
            type: object
            required: [alias, release, previous, switched]
            properties: {alias: *name, release: *name, previous: *maybeString, switched: *time}
    SwitchOrder:
      type: object
      required: [release]
      additionalProperties: false
      properties:
        release: *name
        allow_degraded: {type: boolean, description: Also if some bytes have too few copies.}
        cold: &cold {type: boolean, description: Without waiting for hot rows to be loaded.}
    RollbackOrder:
      type: object
      additionalProperties: false
      properties: {cold: *cold}
    Switch:
      type: object
      required: [alias, release, previous, changed, missed]
      properties:
        alias: *name
        release: *maybeString
        previous: *maybeString
        changed: *boolean
        missed: *missed
        hot_rows:
          description: If it waited for them.
          type: object
          required: [rows, complete]
          properties: {rows: *count, complete: *boolean}
