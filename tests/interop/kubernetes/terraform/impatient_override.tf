resource "kubernetes_persistent_volume_claim_v1" "data" {
  timeouts {
    create = "11s"
  }
}
