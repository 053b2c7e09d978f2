"""nearshard and nginx, each with one worker on the server's core, in front of one origin."""

from string import Template

from tools.bench.objects import CERTIFICATE, H2_TLS, H2C, HTTP1, Cache
from tools.bench.session import Bench
from tools.rig.node import ORIGIN_NAME, Node
from tools.rig.origin import Origin
from tools.rig.processes import HOST, is_listening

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


def _make_certificate(bench: Bench) -> None:
    if not (bench.rig.scratch / CERTIFICATE).exists():
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", KEY]
        names = ["-subj", "/CN=bench", "-addext", f"subjectAltName=IP:{HOST}"]
        bench.rig.run(["openssl", "req", "-x509", *key, *names, "-out", CERTIFICATE])


def start_nginx(bench: Bench, origin: Origin, *, bulk: bool, turn: str = "2m") -> Cache:
    """For bulk it caches slices and uses sendfile. A small object is faster in one write.

    `turn` is what it sends on one connection before it sees to the others.
    """
    _make_certificate(bench)
    folder = bench.rig.folder("nginx")
    ports = {f"{name}_port": bench.rig.free_port() for name in ("http1", "h2c", "tls")}
    config = NGINX_CONFIG.substitute(
        ports,
        host=HOST,
        name=ORIGIN_NAME,
        origin_port=origin.port,
        certificate=CERTIFICATE,
        key=KEY,
        shared="slice 4m;" if bulk else "",
        http1=f"sendfile on; tcp_nopush on; sendfile_max_chunk {turn};" if bulk else "",
    )
    (folder / "nginx.conf").write_text(config)
    command = ["nginx", "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
    process = bench.rig.start(command, bench.server_core)
    process.wait_until("listening", lambda: all(map(is_listening, ports.values())))
    urls = {
        HTTP1: f"http://{HOST}:{ports['http1_port']}/{ORIGIN_NAME}",
        H2C: f"http://{HOST}:{ports['h2c_port']}/{ORIGIN_NAME}",
        H2_TLS: f"https://{HOST}:{ports['tls_port']}/{ORIGIN_NAME}",
    }
    return Cache(process, urls)


def start_nearshard(bench: Bench, origin: Origin, ram: str) -> tuple[Node, Cache]:
    _make_certificate(bench)
    tls_address = f"{HOST}:{bench.rig.free_port()}"
    tls = ["--tls-listen", tls_address, "--tls-cert", CERTIFICATE, "--tls-key", KEY]
    node = Node(bench.rig, origin, ["--workers", 1, "--ram", ram, *tls], core=bench.server_core)
    urls = {HTTP1: node.url, H2C: node.url, H2_TLS: f"https://{tls_address}/{ORIGIN_NAME}"}
    return node, Cache(node.process, urls)
