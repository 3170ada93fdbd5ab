variable "host" {}
variable "pki" {}

provider "kubernetes" {
  host                   = var.host
  tls_server_name        = "127.0.0.1"
  cluster_ca_certificate = file("${var.pki}/ca.crt")
  client_certificate     = file("${var.pki}/client.crt")
  client_key             = file("${var.pki}/client.key")
}
