terraform {
  required_version = ">= 1.5"
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 6.0"
    }
  }
}

data "aws_partition" "current" {}

data "aws_subnet" "member" {
  for_each = var.subnets
  id       = each.value
}

data "aws_ami" "debian" {
  count       = var.ami == null ? 1 : 0
  owners      = ["136693071363"]
  most_recent = true
  filter {
    name   = "name"
    values = ["debian-12-${var.architecture == "arm64" ? "arm64" : "amd64"}-*"]
  }
}

locals {
  name   = "etcd-${var.cluster}"
  vpc_id = values(data.aws_subnet.member)[0].vpc_id
  scheme = var.fetch_certificates == "" ? "http" : "https"
  names  = { for member in keys(var.subnets) : member => "${member}.${var.domain}" }
}

# The members. volinit changes a volume's tags and size, and OpenTofu must not put them back.

resource "aws_ebs_volume" "member" {
  for_each          = var.subnets
  availability_zone = data.aws_subnet.member[each.key].availability_zone
  size              = var.volume_size
  type              = "gp3"
  encrypted         = true
  final_snapshot    = true
  tags              = { Name = "${local.name}-${each.key}", cluster = var.cluster, member = each.key }

  lifecycle {
    prevent_destroy = true
    ignore_changes  = [tags, tags_all, size, iops, throughput]
  }
}

# Their names. A resolver remembers a missing name for minutes, so each starts with an address that leads nowhere.

resource "aws_route53_zone" "members" {
  name = var.domain
  vpc {
    vpc_id = local.vpc_id
  }
}

resource "aws_route53_record" "member" {
  for_each = local.names
  zone_id  = aws_route53_zone.members.zone_id
  name     = each.value
  type     = "A"
  ttl      = 10
  records  = ["192.0.2.1"]

  lifecycle {
    ignore_changes = [records]
  }
}

# What a node may do, and who may reach it.

resource "aws_iam_role" "member" {
  name = local.name
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "volinit" {
  name = "volinit"
  role = aws_iam_role.member.id
  policy = templatefile("${path.module}/iam-policy.json", {
    partition = data.aws_partition.current.partition
    cluster   = var.cluster
    zone_id   = aws_route53_zone.members.zone_id
    names     = jsonencode(values(local.names))
  })
}

resource "aws_iam_instance_profile" "member" {
  name = local.name
  role = aws_iam_role.member.name
}

resource "aws_security_group" "member" {
  name   = local.name
  vpc_id = local.vpc_id
}

resource "aws_vpc_security_group_ingress_rule" "members" {
  security_group_id            = aws_security_group.member.id
  referenced_security_group_id = aws_security_group.member.id
  ip_protocol                  = "tcp"
  from_port                    = 2379
  to_port                      = 2380
}

resource "aws_vpc_security_group_ingress_rule" "clients" {
  for_each          = toset(var.client_cidrs)
  security_group_id = aws_security_group.member.id
  cidr_ipv4         = each.value
  ip_protocol       = "tcp"
  from_port         = 2379
  to_port           = 2379
}

resource "aws_vpc_security_group_egress_rule" "all" {
  security_group_id = aws_security_group.member.id
  cidr_ipv4         = "0.0.0.0/0"
  ip_protocol       = "-1"
}

# The nodes: one group of one instance for each member.

resource "aws_launch_template" "member" {
  name                   = local.name
  image_id               = var.ami == null ? data.aws_ami.debian[0].id : var.ami
  instance_type          = coalesce(var.instance_type, var.architecture == "arm64" ? "m7g.large" : "m6i.large")
  vpc_security_group_ids = [aws_security_group.member.id]
  user_data = base64encode(templatefile("${path.module}/user-data.yaml", {
    cluster            = var.cluster
    domain             = var.domain
    zone_id            = aws_route53_zone.members.zone_id
    scheme             = local.scheme
    initial_cluster    = join(",", [for member, name in local.names : "${member}=${local.scheme}://${name}:2380"])
    fetch_certificates = base64encode(var.fetch_certificates)
    volinit_url        = var.volinit_url
    volinit_sha256     = var.volinit_sha256
  }))

  iam_instance_profile {
    arn = aws_iam_instance_profile.member.arn
  }
  metadata_options {
    http_tokens = "required"
  }
}

resource "aws_autoscaling_group" "member" {
  for_each                  = var.subnets
  name                      = "${local.name}-${each.key}"
  min_size                  = 1
  max_size                  = 1
  vpc_zone_identifier       = [each.value]
  wait_for_capacity_timeout = "0"
  depends_on                = [aws_ebs_volume.member, aws_route53_record.member, aws_iam_role_policy.volinit]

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
    for_each = { Name = "${local.name}-${each.key}", cluster = var.cluster, member = each.key }
    content {
      key                 = tag.key
      value               = tag.value
      propagate_at_launch = true
    }
  }
}
