terraform {
  required_version = ">= 1.5"
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 6.0"
    }
    tls = {
      source  = "hashicorp/tls"
      version = ">= 4.0"
    }
  }
}

data "aws_partition" "current" {}
data "aws_region" "current" {}
data "aws_caller_identity" "current" {}

locals {
  partition = data.aws_partition.current.partition
  region    = data.aws_region.current.region
  name      = "etcd-${var.cluster}"
  tls       = var.plain_http ? "none" : nonsensitive(sensitive(var.fetch_certificates == "")) ? "module" : "own"
  domain    = aws_route53_zone.members.name
  names     = { for member in keys(var.subnets) : member => "${member}.${local.domain}" }
  groups    = { for member in keys(var.subnets) : member => "${local.name}-${member}" }
  tags      = { for member, group in local.groups : member => { Name = group, cluster = var.cluster, member = member, volinit-etcd = group } }
}
