terraform {
  backend "kubernetes" {
    secret_suffix = "test"
  }
}
