# What the cluster needs of the VPC.

data "aws_subnet" "member" {
  for_each = var.subnets
  id       = each.value
}

data "aws_vpc" "cluster" {
  id = local.vpc_id
}

data "aws_vpc_dhcp_options" "cluster" {
  count           = var.check_egress_and_dns ? 1 : 0
  dhcp_options_id = data.aws_vpc.cluster.dhcp_options_id
}

data "aws_route_tables" "associated" {
  for_each = var.check_egress_and_dns ? var.subnets : {}
  filter {
    name   = "association.subnet-id"
    values = [each.value]
  }
}

data "aws_route_table" "member" {
  for_each       = var.check_egress_and_dns ? var.subnets : {}
  route_table_id = try(data.aws_route_tables.associated[each.key].ids[0], data.aws_vpc.cluster.main_route_table_id)
}

locals {
  vpc_id = values(data.aws_subnet.member)[0].vpc_id
  zones  = { for member, subnet in data.aws_subnet.member : member => subnet.availability_zone }

  # An internet gateway serves only instances that have a public address.
  cut_off = [for member, table in data.aws_route_table.member : var.subnets[member] if !anytrue([
    for route in table.routes :
    route.cidr_block == "0.0.0.0/0" && (!startswith(route.gateway_id, "igw-") || data.aws_subnet.member[member].map_public_ip_on_launch)
  ])]
  amazon_dns  = ["AmazonProvidedDNS", "169.254.169.253", cidrhost(data.aws_vpc.cluster.cidr_block, 2)]
  foreign_dns = setsubtract(flatten(data.aws_vpc_dhcp_options.cluster[*].domain_name_servers), local.amazon_dns)
}

resource "terraform_data" "network" {
  lifecycle {
    precondition {
      condition     = alltrue([for subnet in data.aws_subnet.member : subnet.vpc_id == local.vpc_id && !subnet.ipv6_native])
      error_message = "The subnets must be in one VPC, and have IPv4."
    }
    precondition {
      condition = var.allow_shared_zones || length(var.subnets) == 1 || alltrue([
        for zone in local.zones : 2 * length([for other in local.zones : other if other == zone]) < length(var.subnets)
      ])
      error_message = "The loss of one zone would take the quorum. Spread the members over three zones, or set allow_shared_zones = true."
    }
    precondition {
      condition     = data.aws_vpc.cluster.enable_dns_support && data.aws_vpc.cluster.enable_dns_hostnames
      error_message = "The members' names would not resolve. Turn on enableDnsSupport and enableDnsHostnames for ${local.vpc_id}."
    }
    precondition {
      condition     = length(local.foreign_dns) == 0
      error_message = "The VPC has DNS servers of its own. Have them forward the cluster's domain to Amazon's, and set check_egress_and_dns = false."
    }
    precondition {
      condition     = length(local.cut_off) == 0
      error_message = "Nodes in ${join(", ", local.cut_off)} could not reach Debian's mirror or AWS. Add a default route to a NAT, or to an internet gateway with public addresses. If they have another way, set check_egress_and_dns = false."
    }
  }
}

# The members' names. A resolver remembers a missing name for minutes, so each starts with an address that leads nowhere.

resource "aws_route53_zone" "members" {
  name       = coalesce(var.domain, "${var.cluster}.etcd.internal")
  depends_on = [terraform_data.network]
  vpc {
    vpc_id = local.vpc_id
  }

  lifecycle {
    ignore_changes = [name, vpc]
  }
}

resource "aws_route53_record" "member" {
  for_each = var.subnets
  zone_id  = aws_route53_zone.members.zone_id
  name     = local.names[each.key]
  type     = "A"
  ttl      = 10
  records  = ["192.0.2.1"]

  lifecycle {
    ignore_changes = [records]
  }
}

# Who may reach a node.

resource "aws_security_group" "member" {
  name       = local.name
  vpc_id     = local.vpc_id
  depends_on = [terraform_data.network]

  lifecycle {
    ignore_changes = [vpc_id]
  }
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

resource "aws_vpc_security_group_ingress_rule" "ssh" {
  for_each          = var.ssh_cidrs == null ? { vpc = data.aws_vpc.cluster.cidr_block } : { for cidr in toset(var.ssh_cidrs) : cidr => cidr }
  security_group_id = aws_security_group.member.id
  cidr_ipv4         = each.value
  ip_protocol       = "tcp"
  from_port         = 22
  to_port           = 22
}

resource "aws_vpc_security_group_ingress_rule" "metrics" {
  for_each          = { for pair in setproduct(toset(var.metrics_cidrs), [2381, 9100]) : join(" ", pair) => pair }
  security_group_id = aws_security_group.member.id
  cidr_ipv4         = each.value[0]
  ip_protocol       = "tcp"
  from_port         = each.value[1]
  to_port           = each.value[1]
}

resource "aws_vpc_security_group_egress_rule" "all" {
  security_group_id = aws_security_group.member.id
  cidr_ipv4         = "0.0.0.0/0"
  ip_protocol       = "-1"
}
