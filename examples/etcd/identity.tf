# What cannot change once a cluster has data. The first apply writes it down, and every plan is held to it.

locals {
  # Volumes that this module did not make hold a cluster already. Only its user-data says whether that has TLS.
  adopted     = [for volume in local.volumes : volume if !can(volume.tags["volinit-etcd"])]
  adopted_tls = try(strcontains(base64decode(data.aws_launch_template.adopted[0].user_data), "https://0.0.0.0:2380") ? "own" : "none", local.tls)
  identity    = terraform_data.identity.input

  tls_settings = {
    none   = "plain_http = true"
    own    = "fetch_certificates, and no plain_http"
    module = "neither plain_http nor fetch_certificates"
  }
}

data "aws_launch_template" "adopted" {
  count = length(local.adopted) > 0 ? 1 : 0
  name  = "etcd-${try(local.adopted[0].tags["cluster"], var.cluster)}"
}

resource "terraform_data" "identity" {
  input = {
    cluster = try(local.adopted[0].tags["cluster"], var.cluster)
    tls     = local.adopted_tls
    trial   = var.trial
    kms_key = var.kms_key
  }

  lifecycle {
    ignore_changes = [input]
  }
}

# Only a new cluster's first volumes may found it. Any later one is blank because it is new, and must join.
resource "terraform_data" "founders" {
  input = length(local.adopted) > 0 ? "" : join(" ", [for volume in local.volumes : volume.id])

  lifecycle {
    ignore_changes = [input]
  }
}

data "aws_ebs_volumes" "of_cluster" {
  tags = { cluster = var.cluster }
  filter {
    name   = "tag-key"
    values = ["volinit-etcd"]
  }
}

data "aws_ebs_volumes" "of_members" {
  filter {
    name   = "tag:volinit-etcd"
    values = values(local.groups)
  }
}

# The volumes that had this cluster's tags before this state made any.
resource "terraform_data" "namesakes" {
  input = data.aws_ebs_volumes.of_cluster.ids

  lifecycle {
    ignore_changes = [input]
    postcondition {
      condition     = length(self.input) == 0
      error_message = "Another cluster is named \"${var.cluster}\", and has ${join(", ", self.input)}. Set cluster to another name. If that one has ended, remove the tag volinit-etcd from its volumes."
    }
  }
}

resource "terraform_data" "unchanged" {
  depends_on = [terraform_data.founders]

  lifecycle {
    precondition {
      condition     = local.identity.cluster == var.cluster
      error_message = "A new name would orphan the volumes. Keep cluster = \"${local.identity.cluster}\"."
    }
    precondition {
      condition     = local.identity.tls == local.tls
      error_message = "Members with different TLS settings cannot reach each other. Keep ${local.tls_settings[local.identity.tls]}. To change it, restore a backup into a new cluster."
    }
    precondition {
      condition     = local.identity.trial == var.trial
      error_message = "A change of trial would destroy the volumes. Keep trial = ${local.identity.trial}."
    }
    precondition {
      condition     = var.domain == null || var.domain == local.domain
      error_message = "The members know each other by name. Keep domain = \"${local.domain}\"."
    }
    precondition {
      condition     = aws_security_group.member.vpc_id == local.vpc_id
      error_message = "Members in different VPCs cannot reach each other. Keep to subnets of ${aws_security_group.member.vpc_id}."
    }
    precondition {
      condition     = alltrue([for member, volume in local.volumes : volume.availability_zone == local.zones[member]])
      error_message = "A member cannot leave its volume's zone. Keep to subnets in: ${join(", ", [for member, volume in local.volumes : "${member} = ${volume.availability_zone}"])}."
    }
    precondition {
      condition     = var.kms_key == null ? local.identity.kms_key == null : alltrue([for volume in local.volumes : volume.kms_key_id == var.kms_key])
      error_message = "A volume's key cannot change. Keep kms_key as it was."
    }
    precondition {
      condition     = length(setsubtract(data.aws_ebs_volumes.of_cluster.ids, data.aws_ebs_volumes.of_members.ids)) == 0
      error_message = "Members cannot be removed or renamed. Put back into subnets the members of: ${join(", ", setsubtract(data.aws_ebs_volumes.of_cluster.ids, data.aws_ebs_volumes.of_members.ids))}."
    }
    precondition {
      condition     = length(data.aws_ebs_volumes.of_members.ids) <= length(var.subnets)
      error_message = "A node cannot choose between two volumes. Remove the tag volinit-etcd from those that are not in the output volume_ids: ${join(", ", data.aws_ebs_volumes.of_members.ids)}."
    }
    precondition {
      condition     = alltrue([for member, volume in local.volumes : try(volume.tags["member"] == member, can(volume.tags["volinit:aside:volinit-etcd"]))])
      error_message = "A volume in the state no longer has its member's tag. If another has taken its place, import that one instead."
    }
  }
}
