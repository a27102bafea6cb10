output "endpoints" {
  value = [for name in values(local.names) : "${local.scheme}://${name}:2379"]
}

output "role" {
  description = "The instances' role, for whatever fetch_certificates needs."
  value       = aws_iam_role.member.name
}

output "security_group_id" {
  value = aws_security_group.member.id
}

output "volume_ids" {
  value = { for member, volume in aws_ebs_volume.member : member => volume.id }
}
