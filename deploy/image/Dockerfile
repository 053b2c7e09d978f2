# From the repository's root: docker build -f deploy/image/Dockerfile -t nearshard:0.1.0 .

FROM debian:12-slim AS build
WORKDIR /src
COPY tools/setup tools/setup
RUN tools/setup --no-python image
COPY . .
RUN make -j"$(nproc)" install PREFIX=/usr DESTDIR=/staged
RUN deploy/image/assemble /staged /image

FROM scratch
COPY --from=build --chown=10001:10001 /image/owned/ /
COPY --from=build /image/system/ /
ENV PATH=/usr/bin NEARSHARD_CONFIG=/etc/nearshard/nearshard.yaml XDG_CACHE_HOME=/var/cache
USER 10001:10001
EXPOSE 8470 8471
ENTRYPOINT ["nearshard"]
CMD ["serve"]
