resource "kubernetes_namespace_v1" "extra" {
  metadata {
    name = "${var.namespace}-extra"
  }
}
