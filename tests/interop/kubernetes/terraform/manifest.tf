resource "kubernetes_manifest" "pod" {
  manifest = {
    apiVersion = "v1"
    kind       = "Pod"
    metadata   = { name = "pod", namespace = var.namespace }
    spec       = { containers = [{ name = "main", image = "app" }] }
  }
  wait {
    fields = { "status.phase" = "Running" }
  }
  timeouts {
    create = "10s"
  }
}
