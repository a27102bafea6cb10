//! The input is the body of a reply from EC2, Cinder, Nova, Keystone, Hetzner or Google.

use serde_json::{Value, from_value};
use volinit::testing::cloud::aws::{Element, faults, replies, service};
use volinit::testing::cloud::openstack::{Catalog, CatalogService, Settings, cinder, nova};
use volinit::testing::cloud::{
    Fault, Instance, Reply, TagFilter, Volume, VolumeState, is_plain_id,
};

pub(crate) fn check(body: &str) -> bool {
    any_tag_is_read_back(body);
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    super::hetzner::check(&json);
    super::gce::check(body, &json);
    ec2(body) | ec2_error(body) | openstack(&json)
}

fn any_tag_is_read_back(text: &str) {
    let escaped = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('\r', "&#13;");
    let xml =
        format!("<item><tagSet><item><key>k</key><value>{escaped}</value></item></tagSet></item>");
    assert_eq!(replies::tags(&Element::parse(&xml).unwrap())["k"], text);
}

fn ec2(body: &str) -> bool {
    let Ok(page) = Element::parse(body) else {
        return false;
    };
    let volumes = replies::volumes_tagged(&page, &[]);
    // A list that was cut off must not pass for a shorter one: that would let --create make a stand-in.
    for cut in [body.len() / 2, body.len() * 7 / 8]
        .into_iter()
        .filter_map(|end| body.get(..end))
    {
        assert!(
            Element::parse(cut)
                .ok()
                .is_none_or(|part| replies::volumes_tagged(&part, &[]) == volumes)
        );
    }
    for volume in volumes.iter().flatten() {
        assert!(is_plain_id(volume.id.as_str()));
        assert_eq!(
            volume.state == VolumeState::Available,
            volume.status == "available"
        );
    }
    let tagged = replies::volumes_tagged(&page, &[TagFilter::equals("cluster", "prod")]);
    assert!(
        tagged
            .iter()
            .flatten()
            .all(|volume| volume.tags["cluster"] == "prod")
    );
    assert!(
        replies::instance_items(&page)
            .flat_map(replies::instance)
            .all(|instance| is_plain_id(&instance.id))
    );
    assert!(
        page.items("snapshotSet")
            .iter()
            .flat_map(replies::snapshot)
            .all(|snapshot| is_plain_id(&snapshot.id))
    );
    true
}

fn ec2_error(body: &str) -> bool {
    let reply = Reply {
        status: 400,
        body: body.into(),
        headers: Default::default(),
        request_id: None,
    };
    let error = faults::from_reply(service::EC2, "DescribeVolumes", &reply);
    assert!(error.fault() != Fault::NotFound || error.code().ends_with(".NotFound"));
    assert!(error.message().chars().count() <= 600);
    error.code() != "HTTP 400"
}

fn openstack(reply: &Value) -> bool {
    let items = |key: &str| reply[key].as_array().cloned().unwrap_or_default();
    for item in items("volumes") {
        let Ok(volume) = from_value::<cinder::RawVolume>(item.clone()).map(Volume::from) else {
            continue;
        };
        let is_held = item["attachments"]
            .as_array()
            .is_some_and(|attachments| !attachments.is_empty());
        assert!(volume.state != VolumeState::Available || volume.status == "available" && !is_held);
        assert!(volume.state != VolumeState::InUse || !volume.attachments.is_empty());
        let has_source = ["snapshot_id", "source_volid"]
            .iter()
            .any(|key| item[key].as_str() > Some(""));
        assert!(
            volume.source.is_some() || !has_source,
            "a restored volume would pass for a new one"
        );
    }
    for item in items("servers") {
        if let Ok(instance) = from_value::<nova::Server>(item.clone()).map(Instance::from) {
            assert_eq!(item["id"], instance.id);
        }
    }
    let Ok(catalog) = from_value::<Catalog>(reply["token"].clone()) else {
        return reply.is_object();
    };
    for (url, _) in [CatalogService::Cinder, CatalogService::Nova]
        .iter()
        .flat_map(|it| catalog.locate(*it, &Settings::default()))
    {
        assert!(
            url.to_lowercase().starts_with("http") && !url.contains(['@', '\n', ' ']),
            "{url}"
        );
    }
    reply.is_object()
}
