//! Finds the upstreams, and decides which client goes to which. A flag replaces what the
//! environment says; a config file never does, and only adds what it knows of the same upstream.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{anyhow, ensure};

use super::address::{Address, Spelling};
use super::environment::{self, read};
use crate::cli::upstreams::UpstreamFlags;
use crate::cli::wiring;
use crate::config::merged::Merged;
use crate::config::{Config, ListenerTls, Origin, Tunnel, UpstreamConfig};
use crate::dialect::clients::{Choice, Client, Clients, Files, Form};
use crate::dialect::{PROFILES, Profile};
use crate::tls::Trust;

const FREE_PORT: Option<SocketAddr> = Some(SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0));

#[derive(Default)]
pub struct Discovery {
    pub routes: Vec<Route>,
    /// How many of the upstreams, from the first, are the config file's.
    pub configured: usize,
    /// Why a variable that is set stays as it is.
    pub left_alone: Vec<String>,
}

/// One variable's way to the proxy. Upstreams are given by their place in the config.
pub struct Route {
    pub client: &'static Client,
    pub way: Way,
}

pub enum Way {
    Address(usize, Spelling),
    /// With the upstream of each context that goes through the proxy.
    Kubeconfig(Merged, Vec<(usize, String)>),
}

/// The search for one dialect's upstreams.
struct Search<'a> {
    flags: &'a UpstreamFlags,
    profile: &'static Profile,
    clients: &'static Clients,
    upstreams: &'a mut Vec<UpstreamConfig>,
    configured: usize,
}

impl Discovery {
    /// Adds what it finds to `config`.
    pub fn search(flags: &UpstreamFlags, config: &mut Config) -> anyhow::Result<Self> {
        let upstreams = &mut config.upstreams;
        for upstream in upstreams.iter_mut() {
            // So that several can run side by side, and beside the service with the same config.
            (upstream.listen, upstream.tls) = (FREE_PORT, ListenerTls::default());
            if flags.open_tunnel && upstream.is_cluster() {
                upstream.tunnel = Tunnel::Open;
            }
        }
        let mut found = Self { configured: upstreams.len(), ..Self::default() };
        for &profile in PROFILES {
            let Some(clients) = wiring::clients(profile) else { continue };
            let url = flags.url(profile)?.map(|url| url.without_suffix(profile.api_root));
            let mut search =
                Search { flags, profile, clients, upstreams, configured: found.configured };
            for client in clients.all {
                let (way, flag) = match client.form {
                    Form::Kubeconfig { context, files } => {
                        let flag = [
                            ("--kubeconfig", flags.kubeconfig.is_some()),
                            ("--context", flags.context.is_some()),
                        ];
                        (
                            search.kubeconfig(client, context, files),
                            flag.into_iter().find(|it| it.1),
                        )
                    }
                    _ => (search.address(client, url.as_ref()), None),
                };
                match (way, flag) {
                    (Ok(way), _) => found.routes.extend(way.map(|way| Route { client, way })),
                    // Going on would send the command somewhere else than it was told to go.
                    (Err(why), Some((flag, _))) => return Err(anyhow!("{flag}: {why}")),
                    (Err(why), None) if url.is_some() => {
                        return Err(anyhow!("--{}: {why}", profile.kind));
                    }
                    (Err(why), None) => found.left_alone.push(format!(
                        "{} is left as it is, and its clients get no deadline: {why}",
                        client.variable
                    )),
                }
            }
        }
        ensure!(
            flags.context.is_none()
                || found.routes.iter().any(|route| matches!(route.way, Way::Kubeconfig(..))),
            "--context needs a kubeconfig: give --kubeconfig, or set KUBECONFIG"
        );
        if let Some(trust) = flags.trust()? {
            let mut meant: Vec<_> =
                upstreams.iter_mut().filter(|it| it.lending.is_none()).collect();
            ensure!(
                !meant.is_empty() && meant.iter().all(|it| it.name == meant[0].name),
                "--ca-file, --fingerprint and --insecure are for exactly one upstream without a kubeconfig: use --config for more"
            );
            meant.iter_mut().for_each(|upstream| upstream.trust = trust.clone());
        }
        Ok(found)
    }
}

impl Route {
    pub fn upstreams(&self) -> Vec<usize> {
        match &self.way {
            Way::Address(upstream, _) => vec![*upstream],
            Way::Kubeconfig(_, contexts) => {
                contexts.iter().map(|(upstream, _)| *upstream).collect()
            }
        }
    }
}

impl Search<'_> {
    fn address(&mut self, client: &Client, flag: Option<&Origin>) -> Result<Option<Way>, String> {
        let api_root = self.profile.api_root;
        let own = read(client.variable).map(|text| Address::parse(client.form, &text, read));
        let (url, spelling, trust) = match (own, flag) {
            (Some(own), None) => {
                let own = own?;
                unhindered(client)?;
                if let Some((upstream, spelling)) = self.configured_for(|url| own.within(url)) {
                    return Ok(Some(Way::Address(upstream, spelling)));
                }
                (own.origin.clone(), own.spelling(), environment::trust(client)?)
            }
            (Some(Ok(own)), Some(flag)) => match own.within(flag) {
                Some(spelling) => (flag.clone(), spelling, environment::trust(client)?),
                // Its CA and its insecure setting were meant for the other one.
                None => (flag.clone(), own.elsewhere(api_root), Trust::System),
            },
            (Some(Err(_)), Some(flag)) => (flag.clone(), Spelling::plain(api_root), Trust::System),
            (None, Some(flag)) => {
                (flag.clone(), Spelling::plain(api_root), environment::trust(client)?)
            }
            (None, None) => {
                let sole = sole_of_kind(&self.upstreams[..self.configured], self.profile.kind);
                return Ok(sole.map(|upstream| Way::Address(upstream, Spelling::plain(api_root))));
            }
        };
        let same = |known: &Origin| (known.to_string() == url.to_string()).then_some(());
        let upstream =
            self.configured_for(same).map(|(upstream, ())| upstream).unwrap_or_else(|| {
                let kind = self.profile.kind.into();
                let trust = if url.is_https() { trust } else { Trust::System };
                self.add(UpstreamConfig { trust, ..UpstreamConfig::new("", kind, FREE_PORT, url) })
            });
        Ok(Some(Way::Address(upstream, spelling)))
    }

    fn kubeconfig(
        &mut self,
        client: &Client,
        context: Choice,
        files: Files,
    ) -> Result<Option<Way>, String> {
        let paths = match (&self.flags.kubeconfig, std::env::var_os(client.variable), files) {
            (Some(path), ..) => vec![path.clone()],
            (_, Some(list), _) if list.is_empty() => return Ok(None),
            (_, Some(list), Files::List) => std::env::split_paths(&list).collect(),
            (_, Some(path), Files::One) => vec![PathBuf::from(path)],
            (None, None, _) => return Ok(None),
        };
        unhindered(client)?;
        let mut merged =
            Merged::load(&paths.into_iter().map(environment::expand).collect::<Vec<_>>())?;
        let chosen = read(context.variable());
        if let Some(flag) = &self.flags.context {
            if chosen.as_ref().is_some_and(|chosen| chosen != flag) {
                return Err(format!("{} names another context: unset it", context.variable()));
            }
            merged.set_current(flag);
        }
        let mut names: Vec<_> =
            merged.current().map(str::to_owned).into_iter().chain(chosen).collect();
        names.dedup();
        if matches!(context, Choice::ForAll(_)) && names.len() > 1 {
            names.remove(0);
        }
        if names.is_empty() {
            return Err("it has no current-context: choose one with --context".into());
        }
        let selected =
            names.iter().map(|name| merged.select(name)).collect::<Result<Vec<_>, _>>()?;
        let upstreams = selected.into_iter().map(|mut selected| {
            // Any client may come through a tunnel, so one's own setting must not weaken it.
            let weakened = client.check.is_off(read)
                && selected.url.is_https()
                && std::mem::replace(&mut selected.trust, Trust::Insecure) != Trust::Insecure;
            let tunnel =
                if self.flags.open_tunnel && !weakened { Tunnel::Open } else { Tunnel::Pass };
            let upstream = UpstreamConfig::from_kubeconfig("", FREE_PORT, selected);
            self.add(UpstreamConfig { tunnel, ..upstream })
        });
        let contexts = upstreams.zip(names).collect();
        Ok(Some(Way::Kubeconfig(merged, contexts)))
    }

    /// The first upstream of the config file that has a URL that `fits`.
    fn configured_for<T>(&self, fits: impl Fn(&Origin) -> Option<T>) -> Option<(usize, T)> {
        let all = self.upstreams[..self.configured].iter().enumerate();
        all.filter(|(_, it)| it.kind.value == self.profile.kind).find_map(|(position, it)| {
            let fit =
                it.urls().find_map(|url| fits(&url.clone().without_suffix(self.profile.api_root)));
            Some((position, fit?))
        })
    }

    /// Clients share a listener only if they trust the same and are the same user, so that one's
    /// insecure setting is not another's. Listeners for one URL share its name, and so its rules.
    fn add(&mut self, mut new: UpstreamConfig) -> usize {
        let same_api = |it: &UpstreamConfig| {
            it.kind.value == new.kind.value && it.url.to_string() == new.url.to_string()
        };
        let same = |it: &UpstreamConfig| {
            same_api(it) && it.trust == new.trust && it.lending.is_none() && new.lending.is_none()
        };
        if let Some(position) = self.upstreams.iter().position(same) {
            return position;
        }
        if let Some(known) = self.upstreams.iter().find(|it| same_api(it)) {
            (new.name, new.options) = (known.name.clone(), known.options.clone());
        } else {
            let base = self.clients.upstream;
            let mut names =
                [base.to_owned()].into_iter().chain((2..).map(|n| format!("{base}-{n}")));
            let free = names.find(|name| self.upstreams.iter().all(|it| *it.name != **name));
            new.name = free.unwrap_or_default().into();
        }
        self.upstreams.push(new);
        self.upstreams.len() - 1
    }
}

/// The upstream for a variable that is not set. Among several, any choice could be production.
pub fn sole_of_kind(upstreams: &[UpstreamConfig], kind: &str) -> Option<usize> {
    let mut all = (0..upstreams.len()).filter(|&at| upstreams[at].kind.value == kind);
    all.next().filter(|_| all.next().is_none())
}

fn unhindered(client: &Client) -> Result<(), String> {
    match client.obstacles.iter().find(|name| read(name).is_some()) {
        Some(name) => Err(format!("{name} is set, which does not work through the proxy")),
        None => Ok(()),
    }
}
