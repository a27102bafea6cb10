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

variable "volinit_url" {
  description = "Where an instance fetches the volinit binary for its architecture."
  type        = string
}

variable "volinit_sha256" {
  description = "That binary's checksum, from SHA256SUMS."
  type        = string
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
  description = "An image with cloud-init and apt. By default Debian 12's newest."
  type        = string
  default     = null
}

variable "domain" {
  description = "The private zone. A member is MEMBER.DOMAIN."
  type        = string
  default     = "etcd.internal"

  validation {
    condition     = can(regex("^[a-z0-9-]+([.][a-z0-9-]+)*$", var.domain))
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

variable "fetch_certificates" {
  description = "Shell commands that leave ca.pem, cert.pem and key.pem in the working directory. Empty means no TLS."
  type        = string
  default     = ""
}
