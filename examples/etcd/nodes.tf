# The nodes: one group of one instance for each member. An apply replaces none of them; `roll` does.

resource "tls_private_key" "ssh" {
  algorithm = "ED25519"
}

# Named outright, since Auto Scaling may have no right to the account's default key.
data "aws_kms_key" "root_disks" {
  key_id = coalesce(var.kms_key, "alias/aws/ebs")
}

locals {
  scripts = { for file in fileset("${path.module}/node", "*") : trimsuffix(file, ".sh") => jsonencode(file("${path.module}/node/${file}")) }
}

resource "aws_launch_template" "member" {
  name                   = local.name
  image_id               = terraform_data.image.input.id
  instance_type          = coalesce(var.instance_type, var.architecture == "arm64" ? "m7g.large" : "m6i.large")
  vpc_security_group_ids = [aws_security_group.member.id]

  # Uncompressed, it would be over EC2's 16 KB.
  user_data = base64gzip(templatefile("${path.module}/user-data.yaml", merge(local.scripts, {
    cluster            = var.cluster
    domain             = local.domain
    zone_id            = aws_route53_zone.members.zone_id
    region             = local.region
    bucket_url         = "https://${local.bucket}.s3.${local.region}.${data.aws_partition.current.dns_suffix}"
    tls                = local.tls
    founders           = terraform_data.founders.input
    compaction_hours   = var.compaction_hours
    quota_gib          = var.quota_gib
    backup_times       = join(",", range(0, 24, var.backup_hours))
    volinit_sha256     = aws_s3_object.volinit.source_hash
    volinit_version    = urlencode(coalesce(aws_s3_object.volinit.version_id, "null"))
    fetch_certificates = base64encode(var.fetch_certificates)
    ssh_keys           = jsonencode(concat([trimspace(tls_private_key.ssh.public_key_openssh)], var.ssh_public_keys))
  })))

  # It holds the node's keys, and each backup on its way out.
  block_device_mappings {
    device_name = terraform_data.image.input.root_device
    ebs {
      volume_size           = 20
      volume_type           = "gp3"
      encrypted             = true
      kms_key_id            = data.aws_kms_key.root_disks.arn
      delete_on_termination = true
    }
  }
  iam_instance_profile {
    arn = aws_iam_instance_profile.member.arn
  }
  metadata_options {
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  depends_on = [aws_iam_role_policy.volinit, aws_s3_object.members, aws_s3_object.authority, aws_s3_object.certificate]

  lifecycle {
    precondition {
      condition     = !(var.plain_http && var.fetch_certificates != "")
      error_message = "Set plain_http or fetch_certificates, not both."
    }
    precondition {
      condition     = alltrue([for volume in local.volumes : volume.size >= 4 * var.quota_gib])
      error_message = "A restore keeps the former data beside the new, so each volume needs four times quota_gib."
    }
  }
}

resource "aws_autoscaling_group" "member" {
  for_each                  = var.subnets
  name                      = local.groups[each.key]
  min_size                  = 1
  max_size                  = 1
  vpc_zone_identifier       = [each.value]
  wait_for_capacity_timeout = "0"
  force_delete              = var.trial
  depends_on                = [aws_route53_record.member]

  launch_template {
    id      = aws_launch_template.member.id
    version = aws_launch_template.member.latest_version
  }

  # The new instance is ready only once the old one has let go, so the old one must go first.
  instance_maintenance_policy {
    min_healthy_percentage = 0
    max_healthy_percentage = 100
  }

  # A node that has no volume stays, so that a person can read its log.
  initial_lifecycle_hook {
    name                 = "volinit-ready"
    lifecycle_transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
    heartbeat_timeout    = 1800
    default_result       = "CONTINUE"
  }

  # A dead instance cannot answer, and holds its volume for all of this time.
  initial_lifecycle_hook {
    name                 = "volinit-leave"
    lifecycle_transition = "autoscaling:EC2_INSTANCE_TERMINATING"
    heartbeat_timeout    = 60
    default_result       = "CONTINUE"
  }

  dynamic "tag" {
    for_each = local.tags[each.key]
    content {
      key                 = tag.key
      value               = tag.value
      propagate_at_launch = true
    }
  }
}
