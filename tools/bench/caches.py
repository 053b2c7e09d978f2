"""nearshard, nginx and Varnish in front of one origin. By default each has the server's core."""

from string import Template

from tools.bench.objects import CERTIFICATE, H2_TLS, H2C, HTTP1, Cache
from tools.bench.session import Bench
from tools.rig.node import ORIGIN_NAME, Node
from tools.rig.origin import Origin
from tools.rig.processes import HOST, http_get, is_listening

KEY = "key.pem"

NGINX_CONFIG = Template("""
daemon off;
master_process off;
pid nginx.pid;
events { worker_connections 1024; }
http {
    access_log off;
    keepalive_requests 1000000000;
    open_file_cache max=10000 inactive=1h;
    open_file_cache_valid 1h;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;

    ssl_certificate ../$certificate;
    ssl_certificate_key ../$key;
    ssl_protocols TLSv1.3;

    upstream origin { server $host:$origin_port; keepalive 16; }
    proxy_cache_path cache keys_zone=objects:16m inactive=1h use_temp_path=off;
    proxy_cache objects;
    proxy_cache_key $$uri$$slice_range;
    proxy_cache_valid 200 206 1h;
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    proxy_set_header Range $$slice_range;
    $shared

    server {
        listen $host:$http1_port;
        $http1
        location /$name/ { proxy_pass http://origin/; }
    }
    server {
        listen $host:$h2c_port http2;
        listen $host:$tls_port ssl http2;
        sendfile off;
        http2_chunk_size 16k;
        output_buffers 2 256k;
        location /$name/ { proxy_pass http://origin/; }
    }
}
""")

# Slices are fetched one after another, so large ones save round trips. Clients share each fetch.
NGINX_COLD = "slice 32m; proxy_cache_lock on; proxy_cache_lock_timeout 1m; proxy_cache_lock_age 1m;"

VARNISH_CONFIG = Template("""
vcl 4.1;
backend origin { .host = "$host"; .port = "$origin_port"; }
sub vcl_recv {
    if (req.url == "/ready") { return (synth(200)); }
    return (hash);
}
sub vcl_backend_fetch { set bereq.url = regsub(bereq.url, "^/$name", ""); }
""")
# It cannot stop logging, but it can leave out the records that each request makes.
VARNISH_RECORDS = (
    *(f"Req{part}" for part in ("Start", "Method", "URL", "Protocol", "Header", "Unset", "Acct")),
    *(f"Resp{part}" for part in ("Protocol", "Status", "Reason", "Header", "Unset")),
    *("H2RxHdr", "H2RxBody", "H2TxHdr", "H2TxBody", "VCL_call", "VCL_return"),
    *("Timestamp", "Hit", "Link", "Filters", "Debug"),
)
VARNISH_PARAMETERS = {
    "feature": "+http2",
    "default_ttl": "3600",
    "http_gzip_support": "off",
    "thread_pools": "1",
    "thread_pool_min": "400",  # It needs one for each stream and connection.
    "thread_queue_limit": "1000",
    "timeout_idle": "60",
    "vsl_space": "4m",
    "vsl_mask": ",".join(f"-{record}" for record in VARNISH_RECORDS),
}


def _make_certificate(bench: Bench) -> None:
    if not (bench.rig.scratch / CERTIFICATE).exists():
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", KEY]
        names = ["-subj", "/CN=bench", "-addext", f"subjectAltName=IP:{HOST}"]
        bench.rig.run(["openssl", "req", "-x509", *key, *names, "-out", CERTIFICATE])


def start_nginx(
    bench: Bench, origin: Origin, *, bulk: bool, turn: str = "2m", cold: bool = False
) -> Cache:
    """For bulk it caches slices and uses sendfile. A small object is faster in one write.

    `turn` is what it sends on one connection before it sees to the others. With `cold` it is
    tuned for misses, and is not pinned.
    """
    _make_certificate(bench)
    ports = {f"{name}_port": bench.rig.free_port() for name in ("http1", "h2c", "tls")}
    folder = bench.rig.folder(f"nginx-{ports['http1_port']}")
    config = NGINX_CONFIG.substitute(
        ports,
        host=HOST,
        name=ORIGIN_NAME,
        origin_port=origin.port,
        certificate=CERTIFICATE,
        key=KEY,
        shared=NGINX_COLD if cold else "slice 4m;" if bulk else "",
        http1=f"sendfile on; tcp_nopush on; sendfile_max_chunk {turn};" if bulk else "",
    )
    (folder / "nginx.conf").write_text(config)
    command = ["nginx", "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
    process = bench.rig.start(command, None if cold else bench.server_core)
    process.wait_until("listening", lambda: all(map(is_listening, ports.values())))
    urls = {
        HTTP1: f"http://{HOST}:{ports['http1_port']}/{ORIGIN_NAME}",
        H2C: f"http://{HOST}:{ports['h2c_port']}/{ORIGIN_NAME}",
        H2_TLS: f"https://{HOST}:{ports['tls_port']}/{ORIGIN_NAME}",
    }
    return Cache(process, urls)


def start_varnish(bench: Bench, origin: Origin, *, cold: bool = False) -> Cache:
    """It has no TLS of its own. With `cold` it is not pinned."""
    port = bench.rig.free_port()
    folder = bench.rig.folder(f"varnish-{port}")
    config = folder / "bench.vcl"
    config.write_text(
        VARNISH_CONFIG.substitute(host=HOST, origin_port=origin.port, name=ORIGIN_NAME)
    )
    command = ["varnishd", "-F", "-j", "none", "-T", "none", "-n", str(folder), "-f", str(config)]
    command += ["-a", f"{HOST}:{port}", "-s", "malloc,2g"]
    command += [f"-p{name}={value}" for name, value in VARNISH_PARAMETERS.items()]
    process = bench.rig.start(command, None if cold else bench.server_core)
    process.wait_until("ready", lambda: http_get(port, "/ready"))
    return Cache(process, dict.fromkeys([HTTP1, H2C], f"http://{HOST}:{port}/{ORIGIN_NAME}"))


def start_nearshard(bench: Bench, origin: Origin, ram: str) -> tuple[Node, Cache]:
    _make_certificate(bench)
    tls_address = f"{HOST}:{bench.rig.free_port()}"
    tls = ["--tls-listen", tls_address, "--tls-cert", CERTIFICATE, "--tls-key", KEY]
    node = Node(bench.rig, origin, ["--workers", 1, "--ram", ram, *tls], core=bench.server_core)
    urls = {HTTP1: node.url, H2C: node.url, H2_TLS: f"https://{tls_address}/{ORIGIN_NAME}"}
    return node, Cache(node.process, urls)
