//! Waits for a guest's address and for its power-off.

use std::net::IpAddr;

use super::actions::{self, ADDRESS};
use super::state::Goal;
use super::wire::Node;
use crate::dialect::Context;
use crate::dialect::guest::is_usable;
use crate::engine::{Harm, Intent, Progress, Sighting, Target, Wait};

const NETWORK: [&str; 4] = ["guest.ipAddress", "summary.guest.ipAddress", "guest.net", ROUTES];
const ROUTES: &str = "guest.ipStack";
const POWER: [&str; 2] = ["runtime.powerState", "summary.runtime.powerState"];

impl Goal {
    /// What a client is after that asks for these properties of a VM, and for no others.
    pub fn of(paths: &[String]) -> Option<Self> {
        let within =
            |set: &[&str]| !paths.is_empty() && paths.iter().all(|it| set.contains(&&**it));
        if within(&POWER) {
            Some(Self::PoweredOff)
        } else if paths.iter().any(|path| path == ROUTES) {
            within(&NETWORK).then_some(Self::Route)
        } else {
            within(&NETWORK).then_some(Self::Address)
        }
    }

    /// The Terraform provider takes any error of its shutdown wait as leave to pull the plug.
    pub fn harm(self) -> Harm {
        if self == Self::PoweredOff { Harm::Worse } else { Harm::None }
    }

    pub fn join(self, vm: &str, cx: &mut Context<'_>) -> Option<Wait> {
        let resource = actions::vm(vm);
        let target = match self {
            // Only a shutdown or a standby is followed by reads of its VM.
            Self::PoweredOff => Target::Resource(resource.name()),
            Self::Address | Self::Route => Target::Topic(resource.name()),
        };
        cx.engine.join(cx.visit, target)
    }

    /// With no shutdown behind it, a watch on the power state is a monitor's.
    pub fn adopt(self, vm: &str, cx: &mut Context<'_>) -> Option<Wait> {
        if self == Self::PoweredOff {
            return None;
        }
        let intent = actions::intent(ADDRESS, actions::known_vm(vm, cx));
        Some(adopt(intent, actions::vm(vm).name(), cx))
    }

    /// Sets `addressed` if there is an address that some client would take.
    pub fn sight(
        self,
        properties: &[(impl AsRef<str>, Node<'_>)],
        addressed: &mut bool,
    ) -> Sighting {
        let (reached, state) = if self == Self::PoweredOff {
            let state = properties.iter().find(|(path, _)| POWER.contains(&path.as_ref()));
            match state.map(|(_, value)| value.text()).as_deref() {
                Some("poweredOff" | "suspended") => (true, "powered off"),
                _ => (false, "powered on"),
            }
        } else {
            let found: Vec<_> =
                properties.iter().flat_map(|(_, value)| addresses(*value)).collect();
            *addressed |= !found.is_empty();
            let state = match addressed {
                true => "the guest has no address that the client accepts",
                false => "the guest has no address",
            };
            // Some clients wait on past an IPv6 address.
            (self == Self::Address && found.iter().any(IpAddr::is_ipv4), state)
        };
        let progress = if reached { Progress::Succeeded } else { Progress::Unfinished };
        let state =
            if reached && self == Self::Address { "the guest has an address" } else { state };
        Sighting { harm: self.harm(), ..Sighting::new(progress, state) }
    }
}

/// Times a wait for a guest from now. Only this login finds its topic, and no refresh looks like
/// such a wait, so it is safe to resume after a restart.
pub fn adopt(intent: Intent, topic: &str, cx: &mut Context<'_>) -> Wait {
    let wait = cx.engine.adopt_since(cx.visit, intent, Target::Topic(topic), cx.now, cx.now);
    cx.engine.make_resumable(wait.step);
    wait
}

/// The usable addresses in `guest.ipAddress` or `guest.net`.
fn addresses(value: Node<'_>) -> Vec<IpAddr> {
    let mut nodes = vec![value];
    for nic in value.items() {
        nodes.extend(nic.all("ipAddress"));
        let configured = nic.get("ipConfig").map(|it| it.all("ipAddress")).unwrap_or_default();
        nodes.extend(configured.into_iter().filter_map(|it| it.get("ipAddress")));
    }
    nodes.into_iter().filter_map(|node| node.text().parse().ok()).filter(is_usable).collect()
}
