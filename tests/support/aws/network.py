"""EC2: network interfaces and Elastic IPs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from support.aws.listing import Fields, filtered, find_instance, paged
from support.aws.model import ElasticIp, Interface
from support.aws.tags import show_tags
from support.aws.wire import ApiError, Call, Document, action

if TYPE_CHECKING:
    from support.aws.cloud import Cloud

MOST_INTERFACES = 3
INTERFACE_FIELDS: Fields = {
    "attachment.instance-id": lambda each: [each.holder and each.holder.id],
    "availability-zone": lambda each: [each.zone],
    "network-interface-id": lambda each: [each.id],
}


def _interface(cloud: Cloud, id: str) -> Interface:
    if found := next((each for each in cloud.interfaces if each.id == id), None):
        return found
    raise ApiError("InvalidNetworkInterfaceID.NotFound", f"The networkInterface ID '{id}' does not exist")


def _show_interface(cloud: Cloud, interface: Interface) -> Document:
    elastic = next((each for each in cloud.elastic_ips if each.interface is interface), None)
    attachment = interface.holder and {
        "attachmentId": interface.attachment_id,
        "instanceId": interface.holder.id,
        "deviceIndex": interface.index,
        "networkCardIndex": interface.card,
        "status": interface.state,
    }
    return {
        "networkInterfaceId": interface.id,
        "availabilityZone": interface.zone,
        "status": "in-use" if interface.holder else "available",
        "macAddress": interface.mac,
        "privateIpAddress": interface.ip,
        "attachment": attachment,
        "association": elastic and {"allocationId": elastic.id, "publicIp": elastic.ip},
        "tagSet": show_tags(interface.tags),
    }


@action("ec2:DescribeNetworkInterfaces", "Filter MaxResults NextToken")
def describe_interfaces(cloud: Cloud, call: Call) -> Document:
    """As in a large account, where only a few filters work without pages."""
    filters = [each.required("Name") for each in call.params.structures("Filter")]
    if "MaxResults" not in call.params and "attachment.instance-id" not in filters:
        raise ApiError("OperationNotPermitted", "There are too many interfaces for one reply.")
    found = filtered(call, cloud.interfaces, INTERFACE_FIELDS)
    return paged(cloud, call, "networkInterfaceSet", found, lambda each: _show_interface(cloud, each))


@action("ec2:AttachNetworkInterface", "NetworkInterfaceId InstanceId DeviceIndex")
def attach_interface(cloud: Cloud, call: Call) -> Document:
    interface = _interface(cloud, call.params.required("NetworkInterfaceId"))
    instance = find_instance(cloud.resources, call.params.required("InstanceId"))
    index = int(call.params.required("DeviceIndex"))
    taken = [each.index for each in cloud.interfaces if each.holder is instance]
    if interface.holder:
        raise ApiError("InvalidNetworkInterface.InUse", f"Interface: [{interface.id}] in use.")
    if interface.zone != instance.zone:
        raise ApiError("InvalidParameterCombination", "They are not in the same availability zone.")
    if index in taken:
        raise ApiError(
            "InvalidParameterValue", f"It already has an interface attached at device index '{index}'."
        )
    if len(taken) >= MOST_INTERFACES:
        raise ApiError("AttachmentLimitExceeded", "Interface count exceeds the limit")
    interface.holder, interface.index, interface.state = instance, index, "attaching"
    interface.attachment_id = cloud.new_id("eni-attach")

    def finish() -> None:
        with cloud.lock:
            if interface.holder is instance and interface.state == "attaching":
                instance.hypervisor.plug_interface(interface)
                interface.state = "attached"

    cloud.later(cloud.delays.attach, finish)
    return {"attachmentId": interface.attachment_id}


@action("ec2:DetachNetworkInterface", "AttachmentId")
def detach_interface(cloud: Cloud, call: Call) -> Document:
    id = call.params.required("AttachmentId")
    if not (interface := next((each for each in cloud.interfaces if each.attachment_id == id), None)):
        raise ApiError("InvalidAttachmentID.NotFound", f"Interface attachment '{id}' does not exist")
    if interface.index == 0:
        raise ApiError("OperationNotPermitted", "The network interface at device index 0 cannot be detached.")
    if interface.state != "detaching":
        interface.state = "detaching"

        def finish_unless_replaced() -> None:
            if interface.attachment_id == id:
                finish_detach(cloud, interface)

        cloud.later(cloud.delays.detach, finish_unless_replaced)
    return {"return": True}


def finish_detach(cloud: Cloud, interface: Interface) -> None:
    """An Elastic IP stays on an interface, but a first interface goes with its instance."""
    with cloud.lock:
        if interface.holder and interface.index:
            interface.holder.hypervisor.unplug_interface(interface)
        if interface.index == 0:
            cloud.interfaces.remove(interface)
            for elastic in [each for each in cloud.elastic_ips if each.interface is interface]:
                elastic.interface = elastic.association_id = None
        interface.holder, interface.attachment_id, interface.state = None, None, "detached"


def _show_elastic_ip(elastic: ElasticIp) -> Document:
    interface = elastic.interface
    return {
        "allocationId": elastic.id,
        "publicIp": elastic.ip,
        "associationId": elastic.association_id,
        "networkInterfaceId": interface and interface.id,
        "instanceId": interface and interface.holder and interface.holder.id,
        "tagSet": show_tags(elastic.tags),
    }


@action("ec2:DescribeAddresses", "Filter")
def describe_addresses(cloud: Cloud, call: Call) -> Document:
    return {"addressesSet": [_show_elastic_ip(each) for each in filtered(call, cloud.elastic_ips, {})]}


@action("ec2:AssociateAddress", "AllocationId NetworkInterfaceId AllowReassociation")
def associate_address(cloud: Cloud, call: Call) -> Document:
    """Unless told not to, it takes the address from its holder. It always pushes out the earlier one."""
    id = call.params.required("AllocationId")
    if not (elastic := next((each for each in cloud.elastic_ips if each.id == id), None)):
        raise ApiError("InvalidAllocationID.NotFound", f"The allocation ID '{id}' does not exist")
    interface = _interface(cloud, call.params.required("NetworkInterfaceId"))
    if elastic.interface and call.params.get("AllowReassociation") == "false":
        raise ApiError("Resource.AlreadyAssociated", f"resource {id} is already associated")
    for other in [each for each in cloud.elastic_ips if each.interface is interface]:
        other.interface = other.association_id = None
    elastic.interface, elastic.association_id = interface, cloud.new_id("eipassoc")
    return {"return": True, "associationId": elastic.association_id}


@action("ec2:DisassociateAddress", "AssociationId")
def disassociate_address(cloud: Cloud, call: Call) -> Document:
    id = call.params.required("AssociationId")
    if not (elastic := next((each for each in cloud.elastic_ips if each.association_id == id), None)):
        raise ApiError("InvalidAssociationID.NotFound", f"The association ID '{id}' does not exist")
    elastic.interface = elastic.association_id = None
    return {"return": True}
