# One private bucket has what nodes fetch, and their backups. It keeps what is overwritten, so no node can erase a backup.

resource "aws_s3_bucket" "cluster" {
  bucket_prefix = substr("${local.name}-", 0, 37)
  force_destroy = var.trial
  depends_on    = [terraform_data.unchanged]
}

resource "aws_s3_bucket_public_access_block" "cluster" {
  bucket                  = aws_s3_bucket.cluster.id
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_versioning" "cluster" {
  bucket = aws_s3_bucket_public_access_block.cluster.bucket
  versioning_configuration {
    status = "Enabled"
  }
}

resource "aws_s3_bucket_server_side_encryption_configuration" "cluster" {
  bucket = aws_s3_bucket_versioning.cluster.bucket
  rule {
    apply_server_side_encryption_by_default {
      sse_algorithm     = var.kms_key == null ? "AES256" : "aws:kms"
      kms_master_key_id = var.kms_key
    }
  }
}

locals {
  # By way of its settings, so that no object is written before them.
  bucket = aws_s3_bucket_server_side_encryption_configuration.cluster.bucket

  # The start of an ELF file and its machine, in base64. `destroy` must work without the file.
  binary_header  = try(substr(filebase64(var.volinit_binary), 0, 28), "")
  binary_pattern = var.architecture == "arm64" ? "^f0VMR.*twAB$" : "^f0VMR.*PgAB$"
}

resource "aws_s3_bucket_lifecycle_configuration" "cluster" {
  bucket = local.bucket

  rule {
    id     = "backups"
    status = "Enabled"
    filter {
      prefix = "backups/"
    }
    expiration {
      days = var.backup_days
    }
    noncurrent_version_expiration {
      noncurrent_days = var.backup_days
    }
  }

  rule {
    id     = "latest"
    status = "Enabled"
    filter {
      prefix = "latest.db"
    }
    noncurrent_version_expiration {
      noncurrent_days = var.backup_days
    }
  }
}

resource "aws_s3_object" "volinit" {
  bucket      = local.bucket
  key         = "volinit"
  source      = var.volinit_binary
  source_hash = try(filesha256(var.volinit_binary), "")

  lifecycle {
    precondition {
      condition     = can(regex(local.binary_pattern, local.binary_header))
      error_message = "volinit_binary is missing, or is not a program for ${var.architecture}. Give the bare binary that scripts/package makes for it."
    }
  }
}

resource "aws_s3_object" "members" {
  bucket  = local.bucket
  key     = "members"
  content = "${join("\n", keys(var.subnets))}\n"
}

resource "aws_s3_object" "cluster" {
  bucket  = local.bucket
  key     = "cluster"
  content = "${var.cluster} ${local.domain} ${local.tls} ${local.region}\n"
}
