//! Puts the programs on interfaces and takes them off.

use crate::{
    AttachState, Error, InterfaceStatus,
    error::Attempt,
    instance::{self, Instance, Owner},
    interface::explain_refusal,
    netlink::{Link, Netlink, XdpMode},
    program::Programs,
};

/// The interfaces that an instance filters. Its methods need `CAP_NET_ADMIN`; a process that
/// gives that up hands it to a [`crate::Keeper`]. Dropping it leaves everything attached.
pub struct Attachments {
    pub(crate) programs: Programs,
    pub(crate) owner: Owner,
    pub(crate) interfaces: Vec<InterfaceStatus>,
    netlink: Netlink,
}

impl Attachments {
    pub(crate) fn attach(
        programs: Programs,
        owner: Owner,
        names: &[String],
    ) -> Result<Self, Error> {
        let mut attachments = Self::resume(programs, owner, Vec::new())?;
        let links = attachments.links()?;
        if let Some(name) = names.iter().find(|&name| links.iter().all(|link| link.name != *name)) {
            return Err(Error::NoSuchInterface(name.clone()));
        }
        let (wanted, others): (Vec<_>, Vec<_>) =
            links.into_iter().partition(|link| names.contains(&link.name));

        for (done, link) in wanted.iter().enumerate() {
            match attachments.attach_to(link) {
                Ok(status) => attachments.interfaces.push(status),
                Err(cause) => {
                    let was_bare = |now: &Link| {
                        wanted[..done]
                            .iter()
                            .any(|then| then.index == now.index && then.xdp.is_none())
                    };
                    for link in attachments.links()?.iter().filter(|link| was_bare(link)) {
                        detach_from(&mut attachments.netlink, link)?;
                    }
                    return Err(Error::Attach { interface: link.name.clone(), cause });
                }
            }
        }
        // An earlier process may have filtered interfaces that are no longer asked for.
        for link in &others {
            if link.xdp.is_some() && attachments.check_occupant(link).is_ok() {
                detach_from(&mut attachments.netlink, link)?;
            }
        }
        Ok(attachments)
    }

    pub(crate) fn resume(
        programs: Programs,
        owner: Owner,
        interfaces: Vec<InterfaceStatus>,
    ) -> Result<Self, Error> {
        Ok(Self { programs, owner, interfaces, netlink: Netlink::open().to("open netlink")? })
    }

    pub fn interfaces(&self) -> &[InterfaceStatus] {
        &self.interfaces
    }

    /// Notes interfaces that have gone, and filters any that is there without the program.
    pub fn refresh(&mut self) -> Result<(), Error> {
        let links = self.links()?;
        for index in 0..self.interfaces.len() {
            let InterfaceStatus { name, state, .. } = self.interfaces[index].clone();
            let was_filtered = !matches!(state, AttachState::Unfiltered { .. });
            let outcome = match links.iter().find(|link| link.name == name) {
                Some(link) if was_filtered && self.is_on(link) => continue,
                Some(link) => self.attach_to(link),
                None => Err("it has gone, and will be filtered when it comes back".to_owned()),
            };
            self.interfaces[index] = outcome.unwrap_or_else(|why| InterfaceStatus {
                name,
                state: AttachState::Unfiltered { why },
                flows_unseen: None,
            });
        }
        Ok(())
    }

    /// Takes the programs off every interface, including one that was renamed since.
    pub fn detach(mut self) -> Result<(), Error> {
        for link in self.links()? {
            if self.is_on(&link) {
                detach_from(&mut self.netlink, &link)?;
            }
        }
        Ok(())
    }

    fn links(&mut self) -> Result<Vec<Link>, Error> {
        self.netlink.links().to("list the interfaces")
    }

    fn is_on(&self, link: &Link) -> bool {
        link.xdp.is_some_and(|(_, id)| self.programs.ids.contains(&id))
    }

    fn attach_to(&mut self, link: &Link) -> Result<InterfaceStatus, String> {
        let framing = link.framing.ok_or("it carries neither Ethernet nor bare IP")?;
        self.check_occupant(link)?;
        // Flows first, so that they are known by the time the filter asks.
        let observing = self.netlink.set_egress(link, self.programs.observer(framing));

        let filter = Some(self.programs.filter(framing));
        let mut set = |mode| self.netlink.set_xdp(link, mode, filter);
        let generic = |why| move |()| AttachState::Generic { why };
        let state = match link.xdp {
            Some((XdpMode::Generic, _)) => set(XdpMode::Generic).map(generic(
                "adopted in this mode; stop the instance and start it again to try native".into(),
            )),
            Some(_) => set(XdpMode::Native).map(|()| AttachState::Native),
            None => set(XdpMode::Native).map(|()| AttachState::Native).or_else(|refusal| {
                set(XdpMode::Generic).map(generic(explain_refusal(&refusal, &link.name, link.mtu)))
            }),
        };
        if state.is_err() && link.xdp.is_none() {
            let _ = self.netlink.remove_egress(link);
        }
        Ok(InterfaceStatus {
            name: link.name.clone(),
            state: state.map_err(|error| error.to_string())?,
            flows_unseen: observing.err().map(|error| error.to_string()),
        })
    }

    /// Fails if the interface has a program that is not this instance's.
    fn check_occupant(&self, link: &Link) -> Result<(), String> {
        match occupant(link) {
            _ if self.is_on(link) => Ok(()),
            Occupant::Nobody => Ok(()),
            Occupant::Filter(owner) if owner == self.owner => Ok(()),
            Occupant::Filter(_) => Err(format!(
                "an edge-limiter with another state folder filters it; stop that one, or run \
                 `edge-limiter detach --iface {}`",
                link.name
            )),
            Occupant::Stranger(description) => Err(description),
        }
    }
}

pub(crate) enum Occupant {
    Nobody,
    Filter(Owner),
    /// Says which program it is.
    Stranger(String),
}

pub(crate) fn occupant(link: &Link) -> Occupant {
    let Some((_, id)) = link.xdp else { return Occupant::Nobody };
    let program = instance::program(id);
    if let Some(instance) = program.as_ref().and_then(Instance::of) {
        return Occupant::Filter(instance.identity.owner);
    }
    let name = program.as_ref().and_then(|program| program.name_as_str()).unwrap_or("unnamed");
    Occupant::Stranger(format!(
        "it has another XDP program, `{name}` (id {id}), which was left alone; an interface takes \
         only one, so stop whatever attached it"
    ))
}

pub(crate) fn detach_from(netlink: &mut Netlink, link: &Link) -> Result<(), Error> {
    if let Some((mode, _)) = link.xdp {
        netlink.set_xdp(link, mode, None).to("detach the XDP program")?;
    }
    // It may never have been added, and by itself it changes no packet.
    let _ = netlink.remove_egress(link);
    Ok(())
}
