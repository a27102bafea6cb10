# The members. volinit changes a volume's tags and size, and OpenTofu must not put them back. A change of zone or key
# would replace a volume, so it is ignored here and refused in identity.tf. They come after the role, whose name an
# account has only once, so that a second cluster of the same name makes none.

resource "aws_ebs_volume" "member" {
  for_each          = var.trial ? {} : var.subnets
  availability_zone = data.aws_subnet.member[each.key].availability_zone
  size              = var.volume_size
  type              = "gp3"
  encrypted         = true
  kms_key_id        = var.kms_key
  final_snapshot    = true
  tags              = local.tags[each.key]
  depends_on        = [terraform_data.network, terraform_data.namesakes, aws_iam_role.member]

  lifecycle {
    prevent_destroy = true
    ignore_changes  = [tags, tags_all, size, iops, throughput, availability_zone, kms_key_id]
  }
}

# prevent_destroy cannot depend on a variable, so a trial's volumes are a resource of their own.
resource "aws_ebs_volume" "trial" {
  for_each          = var.trial ? var.subnets : {}
  availability_zone = data.aws_subnet.member[each.key].availability_zone
  size              = var.volume_size
  type              = "gp3"
  encrypted         = true
  kms_key_id        = var.kms_key
  tags              = local.tags[each.key]
  depends_on        = [terraform_data.network, terraform_data.namesakes, aws_iam_role.member]

  lifecycle {
    ignore_changes = [tags, tags_all, size, iops, throughput, availability_zone, kms_key_id]
  }
}

locals {
  volumes = { for member in keys(var.subnets) : member => var.trial ? aws_ebs_volume.trial[member] : aws_ebs_volume.member[member] }
}

# A node selects its volume by this tag alone, so that volinit takes no other service's volume for a near match. A volume
# that leaves the state loses the tag, and one that is imported gains it, unless volinit has set it aside.
resource "aws_ec2_tag" "member" {
  for_each    = { for member, tags in local.tags : member => tags.volinit-etcd if !can(local.volumes[member].tags["volinit:aside:member"]) }
  resource_id = local.volumes[each.key].id
  key         = "volinit-etcd"
  value       = each.value
  depends_on  = [terraform_data.unchanged]
}
