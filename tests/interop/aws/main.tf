variable "endpoint" {}
variable "instance_type" {}

provider "aws" {
  region                      = "us-east-1"
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
  endpoints {
    ec2 = var.endpoint
  }
}

resource "aws_instance" "dev" {
  ami           = "ami-12c6146b"
  instance_type = var.instance_type
  # The provider ignores this.
  timeouts {
    update = "2s"
  }
}
