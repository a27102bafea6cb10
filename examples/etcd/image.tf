# Debian 13's newest image at the first apply stays the cluster's image, until `ami` names another.

data "aws_ami" "chosen" {
  owners             = var.ami == null ? ["136693071363"] : null
  most_recent        = var.ami == null
  include_deprecated = var.ami != null
  filter {
    name   = var.ami == null ? "name" : "image-id"
    values = [coalesce(var.ami, "debian-13-${var.architecture == "arm64" ? "arm64" : "amd64"}-*")]
  }

  lifecycle {
    precondition {
      condition     = var.ami != null || local.partition == "aws"
      error_message = "Debian's images have another owner in this partition. Set ami to one of Debian 13."
    }
    postcondition {
      condition     = self.architecture == var.architecture && !can(regex("^(debian-1[0-2]-|ubuntu)", self.name))
      error_message = "ami must be an image of Debian 13 for ${var.architecture}, which has the etcd that nodes install."
    }
  }
}

resource "terraform_data" "image" {
  input            = { id = data.aws_ami.chosen.id, root_device = data.aws_ami.chosen.root_device_name }
  triggers_replace = [var.ami, var.architecture]

  lifecycle {
    ignore_changes = [input]
  }
}
