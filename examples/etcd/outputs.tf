output "endpoints" {
  value = [for name in values(local.names) : "${var.plain_http ? "http" : "https"}://${name}:2379"]
}

output "client_tls" {
  description = "What a client needs, in PEM: ca, cert and key. Null unless the module makes the certificates."
  sensitive   = true
  value = local.tls != "module" ? null : {
    ca   = tls_self_signed_cert.authority["client"].cert_pem
    cert = tls_locally_signed_cert.holder["client"].cert_pem
    key  = tls_private_key.holder["client"].private_key_pem
  }
}

output "ssh_private_key" {
  description = "Logs in to any node, as admin."
  sensitive   = true
  value       = tls_private_key.ssh.private_key_openssh
}

output "bucket" {
  description = "It has the backups. `roll` and `restore` take its name."
  value       = local.bucket
}

output "ami" {
  value = terraform_data.image.input.id
}

output "role" {
  description = "The instances' role, for whatever fetch_certificates needs."
  value       = aws_iam_role.member.name
}

output "security_group_id" {
  value = aws_security_group.member.id
}

output "volume_ids" {
  value = { for member, volume in local.volumes : member => volume.id }
}
