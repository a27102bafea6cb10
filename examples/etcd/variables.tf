variable "cluster" {
  description = "The cluster's name, in tags and in the names of what is made."
  type        = string
  default     = "prod"

  validation {
    condition     = can(regex("^[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?$", var.cluster))
    error_message = "Use up to 32 lower-case letters, digits and hyphens."
  }
}

variable "subnets" {
  description = "Each member's name and its subnet, all in one VPC. The subnet's zone gets the member's volume."
  type        = map(string)

  validation {
    condition = contains([1, 3, 5], length(var.subnets)) && alltrue([
      for name in keys(var.subnets) : can(regex("^[a-z0-9]{1,20}$", name))
    ])
    error_message = "Give one, three or five members, named with lower-case letters and digits."
  }
}

variable "volinit_binary" {
  description = "The path of the bare binary that scripts/package makes for the nodes' architecture."
  type        = string
}

variable "trial" {
  description = "Whether `destroy` may delete the volumes and backups. It cannot be changed later."
  type        = bool
  default     = false
}

variable "architecture" {
  description = "x86_64, or arm64 for Graviton."
  type        = string
  default     = "x86_64"

  validation {
    condition     = contains(["x86_64", "arm64"], var.architecture)
    error_message = "Use x86_64 or arm64."
  }
}

variable "instance_type" {
  description = "By default m6i.large, or m7g.large on Graviton."
  type        = string
  default     = null
}

variable "ami" {
  description = "An image of Debian 13 with cloud-init. By default Debian's newest at the first apply."
  type        = string
  default     = null
}

variable "domain" {
  description = "The private zone, by default CLUSTER.etcd.internal. A member is MEMBER.DOMAIN."
  type        = string
  default     = null

  validation {
    condition     = var.domain == null || can(regex("^[a-z0-9-]+([.][a-z0-9-]+)*$", var.domain))
    error_message = "Use lower case, and no final dot."
  }
}

variable "volume_size" {
  description = "In GiB, for a new volume. Enlarge one that exists with `volinit volume resize`."
  type        = number
  default     = 20
}

variable "client_cidrs" {
  description = "Who may reach port 2379, besides the members."
  type        = list(string)
  default     = []
}

variable "metrics_cidrs" {
  description = "Who may read the metrics: etcd's on port 2381, and the node's, volinit's and the backups' on 9100."
  type        = list(string)
  default     = []
}

variable "ssh_cidrs" {
  description = "Who may reach port 22. By default the VPC."
  type        = list(string)
  default     = null
}

variable "ssh_public_keys" {
  description = "Keys that may log in, besides the module's own."
  type        = list(string)
  default     = []

  validation {
    condition     = !strcontains(join("", var.ssh_public_keys), "PRIVATE KEY")
    error_message = "Give public keys only, since they go into the user-data."
  }
}

variable "plain_http" {
  description = "No TLS and no authentication: whoever reaches port 2379 may do anything. It cannot be changed later."
  type        = bool
  default     = false
}

variable "fetch_certificates" {
  description = "To use your own authority: shell commands that leave ca.pem, cert.pem and key.pem in the working directory."
  type        = string
  default     = ""

  validation {
    condition     = !strcontains(var.fetch_certificates, "PRIVATE KEY--")
    error_message = "These commands go into the user-data, so have them fetch the key."
  }
}

variable "kms_key" {
  description = "The ARN of an existing key of your own, for both disks and the bucket. It cannot be changed later."
  type        = string
  default     = null

  validation {
    condition     = var.kms_key == null || can(regex("^arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]+:key/[a-z0-9-]+$", var.kms_key))
    error_message = "Give the key's ARN, and not an alias or a bare ID."
  }
}

variable "compaction_hours" {
  description = "How many hours of history etcd keeps. 0 keeps all of it, for a client that compacts by itself."
  type        = number
  default     = 1

  validation {
    condition     = can(regex("^[0-9]{1,5}$", var.compaction_hours))
    error_message = "Give a whole number of hours."
  }
}

variable "quota_gib" {
  description = "The size of database at which etcd refuses writes."
  type        = number
  default     = 2

  validation {
    condition     = contains([1, 2, 3, 4], var.quota_gib)
    error_message = "Give 1, 2, 3 or 4. A backup is one upload, which S3 limits to 5 GB."
  }
}

variable "backup_hours" {
  description = "The hours between backups."
  type        = number
  default     = 1

  validation {
    condition     = contains([1, 2, 3, 4, 6, 8, 12, 24], var.backup_hours)
    error_message = "Give 1, 2, 3, 4, 6, 8, 12 or 24."
  }
}

variable "backup_days" {
  description = "How many days a backup is listed. The latest is always kept."
  type        = number
  default     = 7

  validation {
    condition     = can(regex("^[1-9][0-9]*$", var.backup_days))
    error_message = "Give a whole number of days, from 1."
  }
}

variable "allow_shared_zones" {
  description = "Accept members so placed that the loss of one zone takes the quorum."
  type        = bool
  default     = false
}

variable "check_egress_and_dns" {
  description = "Whether to require a default route and Amazon's DNS servers. Turn it off if the VPC has other means."
  type        = bool
  default     = true
}
