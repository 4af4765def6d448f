"""The configuration that makes a stock kube-scheduler call us."""

from collections.abc import Mapping
from typing import Any

from extender.settings.duration import format_duration
from extender.settings.schema import Settings

# Card-level resources, which no node publishes.
_CARD_LEVEL = ("gpumem", "gpumem-percentage", "gpucores", "priority")
_MIG_PROFILES = (
    *("1g.5gb", "1g.6gb", "1g.10gb", "1g.12gb", "1g.18gb", "1g.20gb", "1g.23gb", "1g.24gb"),
    *("1g.35gb", "1g.45gb", "2g.10gb", "2g.12gb", "2g.20gb", "2g.24gb", "2g.35gb", "2g.45gb"),
    *("3g.20gb", "3g.40gb", "3g.47gb", "3g.71gb", "3g.90gb", "4g.20gb", "4g.24gb", "4g.40gb"),
    *("4g.47gb", "4g.71gb", "4g.90gb", "7g.40gb", "7g.80gb", "7g.94gb", "7g.141gb", "7g.180gb"),
)


def ignored_resources(settings: Settings) -> list[str]:
    names = [*(f"nvidia.com/{name}" for name in _CARD_LEVEL), *settings.ignored_resources]
    return list(dict.fromkeys(names))


def managed_resources(settings: Settings) -> list[str]:
    """When attached, the resources that send a pod to us. kube-scheduler takes no wildcard."""
    counted = ["gpu", "gpu.shared", *(f"mig-{profile}" for profile in _MIG_PROFILES)]
    names = [*(f"nvidia.com/{name}" for name in counted), *settings.gpu_resources]
    return list(dict.fromkeys([*names, *ignored_resources(settings)]))


def scheduler_configuration(
    settings: Settings, url: str, tls: Mapping[str, str] | None = None
) -> dict[str, Any]:
    ignored = ignored_resources(settings)
    extender: dict[str, Any] = {
        "urlPrefix": url,
        "filterVerb": "filter",
        "prioritizeVerb": "prioritize",
        "bindVerb": "bind",
        "preemptVerb": "preempt",
        # Our whole range is 100 points, half of what a preferred affinity gives.
        "weight": 1,
        "httpTimeout": format_duration(settings.http_timeout),
        "nodeCacheCapable": True,
        "ignorable": False,
    }
    if tls:
        # No enableHTTPS: all that it does is to skip verification when no authority is given.
        extender["tlsConfig"] = dict(tls)
    configuration: dict[str, Any] = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "percentageOfNodesToScore": 100,
    }
    if settings.attached:
        extender["managedResources"] = [
            {"name": name, "ignoredByScheduler": name in ignored}
            for name in managed_resources(settings)
        ]
        configuration["profiles"] = [{"schedulerName": name} for name in settings.schedulers]
    else:
        # Under the default name it would compete with the cluster's own scheduler.
        configuration["leaderElection"] = {
            "leaderElect": True,
            "resourceName": settings.schedulers[0],
        }
        # A gang's roll call makes it write each member's status, inside its scheduling loop.
        configuration["clientConnection"] = {"qps": 200, "burst": 400}
        configuration["profiles"] = [
            {
                "schedulerName": name,
                "pluginConfig": [
                    {"name": "NodeResourcesFit", "args": {"ignoredResources": list(ignored)}}
                ],
            }
            for name in settings.schedulers
        ]
    return {**configuration, "extenders": [extender]}
