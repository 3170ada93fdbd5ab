terraform {
  required_providers {
    kubernetes = {
      # In full, so that OpenTofu finds it in the same mirror.
      source  = "registry.terraform.io/hashicorp/kubernetes"
      version = "3.1.0"
    }
  }
}

variable "namespace" {
  type = string
}
