# Peers and clients have an authority each, so that no client can pose as a member. The authorities' keys stay in the state.

locals {
  authorities = toset(local.tls == "module" ? ["peer", "client"] : [])

  # etcd checks a peer's address against the names in its certificate, so each member has its own. A server's certificate
  # is also a client's, for etcd's JSON gateway. "root" is the user that may do anything if etcd's own roles are turned on.
  certificates = { for name, certificate in merge(
    { for member in keys(var.subnets) : "${member}/peer" => { authority = "peer", subject = member, names = [local.names[member]], addresses = [] } },
    { for member in keys(var.subnets) : "${member}/server" => { authority = "client", subject = member, names = [local.names[member], "localhost"], addresses = ["127.0.0.1"] } },
    { admin = { authority = "client", subject = "root", names = [], addresses = [] } },
    { client = { authority = "client", subject = "client", names = [], addresses = [] } },
  ) : name => certificate if local.tls == "module" }

  hours_a_year = 8766
}

resource "tls_private_key" "authority" {
  for_each    = local.authorities
  algorithm   = "ECDSA"
  ecdsa_curve = "P256"
}

resource "tls_self_signed_cert" "authority" {
  for_each              = local.authorities
  private_key_pem       = tls_private_key.authority[each.key].private_key_pem
  is_ca_certificate     = true
  allowed_uses          = ["cert_signing"]
  validity_period_hours = 30 * local.hours_a_year
  subject {
    common_name = "${local.name} ${each.key} CA"
  }
}

resource "tls_private_key" "holder" {
  for_each    = local.certificates
  algorithm   = "ECDSA"
  ecdsa_curve = "P256"
}

resource "tls_cert_request" "holder" {
  for_each        = local.certificates
  private_key_pem = tls_private_key.holder[each.key].private_key_pem
  dns_names       = each.value.names
  ip_addresses    = each.value.addresses
  subject {
    common_name = each.value.subject
  }
}

resource "tls_locally_signed_cert" "holder" {
  for_each              = local.certificates
  cert_request_pem      = tls_cert_request.holder[each.key].cert_request_pem
  ca_private_key_pem    = tls_private_key.authority[each.value.authority].private_key_pem
  ca_cert_pem           = tls_self_signed_cert.authority[each.value.authority].cert_pem
  allowed_uses          = concat(["digital_signature", "client_auth"], length(each.value.names) > 0 ? ["server_auth"] : [])
  validity_period_hours = 5 * local.hours_a_year
  early_renewal_hours   = local.hours_a_year
}

resource "aws_s3_object" "authority" {
  for_each = local.authorities
  bucket   = local.bucket
  key      = "tls/${each.key}-ca.pem"
  content  = tls_self_signed_cert.authority[each.key].cert_pem
}

resource "aws_s3_object" "certificate" {
  for_each = setsubtract(keys(local.certificates), ["client"])
  bucket   = local.bucket
  key      = "tls/${each.key}.pem"
  content  = "${tls_locally_signed_cert.holder[each.key].cert_pem}${tls_private_key.holder[each.key].private_key_pem}"
}
