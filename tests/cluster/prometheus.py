"""A real Prometheus that scrapes some loopback addresses several times a second."""

import json

import yaml
from yarl import URL

from extender.sandbox import probes
from extender.sandbox.processes import LOOPBACK, Process


async def start_prometheus(cluster, binary, targets, rule_files=()):
    """`targets` are scrape configurations. The process gets a `url`."""
    config = cluster.folder / "prometheus.yaml"
    intervals = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    settings = {"global": intervals, "scrape_configs": targets}
    config.write_text(yaml.safe_dump({**settings, "rule_files": list(map(str, rule_files))}))
    address = f"{LOOPBACK}:{cluster.ports.take()}"
    command = [
        str(binary),
        f"--config.file={config}",
        f"--web.listen-address={address}",
        f"--storage.tsdb.path={cluster.folder / 'tsdb'}",
    ]
    url = f"http://{address}"
    process = Process(
        "prometheus", command, cluster.folder, lambda: probes.answers(f"{url}/-/ready")
    )
    process.url = url
    await cluster.adopt(process).start()
    return process


def target(job, url):
    address = URL(url)
    hosts = [{"targets": [f"{address.host}:{address.port}"]}]
    return {
        "job_name": job,
        "metrics_path": f"{address.path.rstrip('/')}/metrics",
        "static_configs": hosts,
    }


async def ask(server, path, **params):
    return json.loads(await probes.fetch(str(URL(f"{server.url}/api/v1/{path}") % params)))["data"]
