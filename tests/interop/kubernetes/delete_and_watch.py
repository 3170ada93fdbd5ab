"""Deletes a ConfigMap and watches until it is gone. Arguments: NAMESPACE NAME [TIMEOUT_SECONDS]"""

import sys

from kubernetes import client, config, watch


def main(namespace: str, name: str, timeout: str | None = None) -> None:
    config.load_kube_config()
    api = client.CoreV1Api()
    api.delete_namespaced_config_map(name, namespace)
    # Without a timeout the library reconnects by itself; with one it takes a clean end for success.
    options = {"timeout_seconds": int(timeout)} if timeout else {}
    selector = f"metadata.name={name}"
    for event in watch.Watch().stream(
        api.list_namespaced_config_map, namespace, field_selector=selector, **options
    ):
        print(event["type"], flush=True)
        if event["type"] == "DELETED":
            return


main(*sys.argv[1:])
