resource "aws_iam_role" "member" {
  name = local.name
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

# The keys are those that the volumes really have, which may be the account's default.
resource "aws_iam_role_policy" "volinit" {
  name = "volinit"
  role = aws_iam_role.member.id
  policy = templatefile("${path.module}/iam-policy.json", {
    partition  = local.partition
    region     = local.region
    bucket     = local.bucket
    zone_id    = aws_route53_zone.members.zone_id
    names      = jsonencode(values(local.names))
    groups     = jsonencode(values(local.groups))
    group_arns = jsonencode(formatlist("arn:${local.partition}:autoscaling:${local.region}:*:autoScalingGroup:*:autoScalingGroupName/%s", values(local.groups)))
    keys       = jsonencode(distinct([for volume in local.volumes : volume.kms_key_id]))
  })
  depends_on = [aws_ec2_tag.member]
}

resource "aws_iam_instance_profile" "member" {
  name = local.name
  role = aws_iam_role.member.name
}

# Auto Scaling makes the root disks. Its role exists only once the account has a group, which retries until it may launch.
resource "aws_kms_grant" "root_disks" {
  count             = var.kms_key == null ? 0 : 1
  name              = local.name
  key_id            = var.kms_key
  grantee_principal = "arn:${local.partition}:iam::${data.aws_caller_identity.current.account_id}:role/aws-service-role/autoscaling.amazonaws.com/AWSServiceRoleForAutoScaling"
  operations        = ["CreateGrant", "Decrypt", "DescribeKey", "Encrypt", "GenerateDataKey", "GenerateDataKeyWithoutPlaintext", "ReEncryptFrom", "ReEncryptTo"]
  depends_on        = [aws_autoscaling_group.member]
}
