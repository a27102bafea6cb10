//! A name in Route 53, whose API is REST and not the query protocol.

use std::net::IpAddr;

use crate::clock::Deadline;
use crate::cloud::aws::client::Client;
use crate::cloud::aws::sender::{self, UnsignedCall};
use crate::cloud::aws::service::ROUTE_53;
use crate::cloud::aws::xml::Element;
use crate::cloud::{CloudResult, Sighting, Standing};
use crate::error::{Error, Exit};

/// How long resolvers may go on giving the old node's address.
const TTL: u32 = 10;
/// Enough to reach a name's CNAME, which sorts after its addresses.
const RECORDS_READ: u32 = 10;

pub(super) fn look(
    client: &Client,
    zone: &str,
    name: &str,
    ip: IpAddr,
    deadline: Deadline,
) -> CloudResult<Sighting> {
    let kind = record_type(ip);
    let path = format!(
        "{}?maxitems={RECORDS_READ}&name={name}.&type={kind}",
        records_of(zone)
    );
    let reply = send(client, "ListResourceRecordSets", "GET", &path, "", deadline)?;
    let mut standing = Standing::Free;
    // The list only starts at the name, and goes on with whatever comes next.
    for record in reply.items("ResourceRecordSets") {
        let is_named = record
            .text("Name")
            .trim()
            .trim_end_matches('.')
            .eq_ignore_ascii_case(name);
        if !is_named || ![kind, "CNAME"].contains(&record.text("Type").trim()) {
            continue;
        }
        if let Some(what) = foreign_kind(record) {
            let error = Error::new(
                Exit::Refused,
                format!("it is {what}, which volinit did not make and does not change"),
            )
            .fix("Choose another dns-name, or replace that record with a plain one");
            return Ok(Sighting::new(Standing::Unusable(error), name));
        }
        if record.parsed("ResourceRecords/ResourceRecord/Value") == Some(ip)
            && record.parsed("TTL") == Some(TTL)
        {
            standing = Standing::Here;
        }
    }
    Ok(Sighting::new(standing, name))
}

fn foreign_kind(record: &Element) -> Option<&'static str> {
    if record.text("Type").trim() == "CNAME" {
        Some("a CNAME")
    } else if record.at("AliasTarget").is_some() {
        Some("an alias")
    } else if record.at("SetIdentifier").is_some() || record.at("TrafficPolicyInstanceId").is_some()
    {
        Some("a record with a routing policy")
    } else if record.items("ResourceRecords").len() > 1 {
        Some("a record with several values")
    } else {
        None
    }
}

/// The name has only letters, digits, `-`, `_` and dots, so it needs no escaping. Route 53 insists on this order.
pub(super) fn point(
    client: &Client,
    zone: &str,
    name: &str,
    ip: IpAddr,
    deadline: Deadline,
) -> CloudResult<()> {
    let (kind, version) = (record_type(ip), ROUTE_53.api_version);
    let body = format!(
        "<ChangeResourceRecordSetsRequest xmlns=\"https://route53.amazonaws.com/doc/{version}/\">\
         <ChangeBatch><Changes><Change><Action>UPSERT</Action><ResourceRecordSet>\
         <Name>{name}.</Name><Type>{kind}</Type><TTL>{TTL}</TTL>\
         <ResourceRecords><ResourceRecord><Value>{ip}</Value></ResourceRecord></ResourceRecords>\
         </ResourceRecordSet></Change></Changes></ChangeBatch></ChangeResourceRecordSetsRequest>"
    );
    send(
        client,
        "ChangeResourceRecordSets",
        "POST",
        &(records_of(zone) + "/"),
        &body,
        deadline,
    )
    .map(drop)
}

fn record_type(ip: IpAddr) -> &'static str {
    if ip.is_ipv4() { "A" } else { "AAAA" }
}

fn records_of(zone: &str) -> String {
    format!("/{}/hostedzone/{zone}/rrset", ROUTE_53.api_version)
}

fn send(
    client: &Client,
    action: &str,
    method: &str,
    path: &str,
    body: &str,
    deadline: Deadline,
) -> CloudResult<Element> {
    let headers: &[_] = if body.is_empty() {
        &[]
    } else {
        &[("content-type", "application/xml")]
    };
    let call = UnsignedCall {
        service: ROUTE_53,
        action,
        method,
        path,
        headers,
        body,
    };
    sender::xml_of(action, &client.sender.call(client, &call, deadline)?)
}
