//! Interfaces of several kinds, and what outlives a process.

use std::{net::UdpSocket, os::fd::AsFd, thread};

use aya::{
    maps::{MapData, MapInfo},
    programs::{Xdp, XdpMode},
};
use edge_limiter_kernel::{
    AttachState, Class, Error, Kernel, List, Options, Penalty, Policy, Rehearsal, offline,
};
use edge_limiter_testbed::net::{
    CLIENT_DEVICE, Namespace, Network, SERVER, SERVER_DEVICE, Tun, packets, source,
};
use tempfile::TempDir;
use xdp_limiter_common::state::Identity;

use crate::rig::*;

const BLOCKED: &str = "198.18.0.1/32";

fn has_program(namespace: &Namespace, device: &str) -> bool {
    namespace.ip(&format!("link show {device}")).unwrap().contains("xdp")
}

fn reload(network: &Network, state_dir: &TempDir) -> Kernel {
    let options = Options { state_dir: state_dir.path().into(), verbose: true };
    network.server.enter(|| Kernel::load(&options)).unwrap()
}

/// Sends from `source(1)`, then from `source(2)`, and says whether the first got through.
fn first_source_gets_through(network: &Network, size: usize) -> bool {
    let receiver = network.server.enter(|| UdpSocket::bind((SERVER, 0))).unwrap();
    receiver.set_read_timeout(Some(PATIENCE)).unwrap();
    for from in [source(1), source(2)] {
        network
            .udp_from(from)
            .unwrap()
            .send_to(&vec![0; size], receiver.local_addr().unwrap())
            .unwrap();
    }
    let senders = std::iter::repeat_with(|| receiver.recv_from(&mut [0]).unwrap().1.ip());
    if senders.take_while(|&from| from != source(2)).count() > 0 {
        return true;
    }
    // The two may have taken different queues.
    receiver.set_read_timeout(Some(SECOND / 5)).unwrap();
    receiver.recv(&mut [0]).is_ok()
}

#[test]
fn jumbo_frames_are_filtered_natively() {
    let network = Network::new().unwrap();
    network.server.ip(&format!("link set {SERVER_DEVICE} mtu 9000")).unwrap();
    network.client.ip(&format!("link set {CLIENT_DEVICE} mtu 9000")).unwrap();
    let wired = Wired::on(network, &Policy::default());
    assert_eq!(wired.attachments.interfaces()[0].to_string(), "edge0: native XDP");
    assert!(first_source_gets_through(&wired.network, 8900));
    wired.kernel.add_entry(entry(List::Block, BLOCKED)).unwrap();
    assert!(!first_source_gets_through(&wired.network, 8900));
}

#[test]
fn a_tun_device_is_filtered_beside_an_ethernet_one() {
    let Wired { network, kernel, .. } = Wired::new(&policy(&[Class::Udp], per_source(per_hour(3))));
    let tun = Tun::new(&network.server, "198.51.100.1/24").unwrap();
    let attachments =
        network.server.enter(|| kernel.attach(&[SERVER_DEVICE.into(), Tun::DEVICE.into()]));
    assert_eq!(attachments.unwrap().interfaces().len(), 2);

    let socket = network.server.enter(|| UdpSocket::bind("198.51.100.1:53")).unwrap();
    socket.send_to(b"query", "198.51.100.7:9").unwrap();
    for from in ["198.51.100.7:9", "198.51.100.8:9"] {
        let packet = packets::udp(from.parse().unwrap(), socket.local_addr().unwrap(), b"hello");
        (0..10).for_each(|_| tun.deliver(&packet).unwrap());
    }
    socket.set_read_timeout(Some(SECOND / 5)).unwrap();
    assert_eq!(std::iter::from_fn(|| socket.recv(&mut [0]).ok()).count(), 10 + 3);
}

#[test]
fn a_refused_native_attach_falls_back_and_names_cause_and_remedy() {
    let (namespace, state_dir) = (Namespace::new("host").unwrap(), TempDir::new().unwrap());
    namespace
        .ip("link add bridge0 type bridge
             link add narrow0 numrxqueues 1 type veth peer name wide0 numtxqueues 4")
        .unwrap();
    namespace.run("ethtool", &["-L", "wide0", "tx", "4"]).unwrap();
    let kernel = load(state_dir.path(), &Policy::default());
    let attachments =
        namespace.enter(|| kernel.attach(&["bridge0".into(), "narrow0".into()])).unwrap();
    let [bridge, veth] = attachments.interfaces() else { panic!("two interfaces were asked for") };
    assert!(
        bridge.to_string().contains("generic XDP (Underlying driver does not support"),
        "{bridge}"
    );
    assert!(veth.to_string().contains("ethtool -L narrow0"), "{veth}");
    attachments.detach().unwrap();
    assert!(!has_program(&namespace, "bridge0") && !has_program(&namespace, "narrow0"));
}

#[test]
fn anothers_program_is_named_and_left_alone() {
    let Wired { network, .. } = Wired::new(&Policy::default());
    network.server.ip("link add free0 type veth peer name taken0").unwrap();
    let object = aya::include_bytes_aligned!("../../../../xtask/bench-packets/yardsticks.o");
    let mut object = aya::Ebpf::load(object).unwrap();
    let stranger: &mut Xdp = object.program_mut("pass_all").unwrap().try_into().unwrap();
    stranger.load().unwrap();
    network.server.enter(|| stranger.attach("taken0", XdpMode::Skb)).unwrap();

    let other = reload(&network, &TempDir::new().unwrap());
    for (device, complaint) in [
        ("taken0", "another XDP program, `pass_all`"),
        (SERVER_DEVICE, "another state folder"),
        ("absent0", "there is no interface called absent0"),
    ] {
        let error =
            network.server.enter(|| other.attach(&["free0".into(), device.into()])).err().unwrap();
        assert!(error.to_string().contains(complaint), "{error}");
        assert!(!has_program(&network.server, "free0"));
    }
    assert!(network.server.enter(|| offline::detach("taken0")).is_err());
    assert!(has_program(&network.server, "taken0") && has_program(&network.server, SERVER_DEVICE));
}

#[test]
fn an_interface_that_comes_back_is_filtered_again() {
    let mut wired = Wired::new(&Policy::default());
    wired.kernel.add_entry(entry(List::Block, BLOCKED)).unwrap();
    wired.network.server.ip(&format!("link delete {SERVER_DEVICE}")).unwrap();
    wired.attachments.refresh().unwrap();
    assert!(matches!(wired.attachments.interfaces()[0].state, AttachState::Unfiltered { .. }));
    wired.network.plug_in().unwrap();
    wired.attachments.refresh().unwrap();
    assert!(!first_source_gets_through(&wired.network, 1));
}

#[test]
fn the_next_process_adopts_policy_buckets_lists_and_bans() {
    let Wired { network, kernel, state_dir, attachments } =
        Wired::new(&policy(&[Class::Udp], per_source(per_hour(1))));
    assert!(!kernel.adopted() && first_source_gets_through(&network, 1));
    kernel.add_entry(entry(List::Block, "2001:db8:bad::/48")).unwrap();
    kernel.replace_block_list(vec![source(4).into()], |_, _| {}).unwrap();
    kernel.penalise(source(3), Penalty::Ban, 60 * SECOND).unwrap();
    drop((kernel, attachments));

    let kernel = reload(&network, &state_dir);
    network.server.enter(|| kernel.attach(&[SERVER_DEVICE.into()])).unwrap();
    assert!(kernel.adopted());
    assert_eq!(kernel.entries(), [entry(List::Block, "2001:db8:bad::/48")]);
    assert_eq!(kernel.penalties().unwrap()[0].source, source(3).into());
    for from in [source(1), source(4)] {
        network.udp_from(from).unwrap().send_to(b"again", (SERVER, 9)).unwrap();
    }
    wait_until(|| {
        ["source_rate", "block_list"].map(|reason| kernel.stats().unwrap().packets(reason))
            == [1, 1]
    });
}

#[test]
fn state_of_another_layout_is_not_reused_but_blocks_and_bans_are_kept() {
    let Wired { network, kernel, state_dir, .. } =
        Wired::new(&policy(&[Class::Udp], per_source(per_hour(1))));
    kernel.add_entry(entry(List::Block, BLOCKED)).unwrap();
    kernel.penalise(source(3), Penalty::Ban, 60 * SECOND).unwrap();
    assert!(!first_source_gets_through(&network, 1));
    pose_as_another_layout(&kernel);
    drop(kernel);

    let kernel = reload(&network, &state_dir);
    assert_eq!(kernel.stats().unwrap().dropped, 0);
    kernel.apply(&Policy { gateway_ports: [80].into(), ..Policy::default() }).unwrap();
    network.server.enter(|| kernel.attach(&[SERVER_DEVICE.into()])).unwrap();
    assert!(!first_source_gets_through(&network, 1));
    assert!(network.connect(source(3), server(SERVER, 80), SECOND / 10).is_err());
    wait_until(|| kernel.stats().unwrap().packets("banned") > 0);
}

#[expect(unsafe_code, reason = "only another version of the loader would write this field")]
fn pose_as_another_layout(kernel: &Kernel) {
    use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
    let maps = Rehearsal::new(kernel).filter().unwrap().info().unwrap().map_ids().unwrap().unwrap();
    let is_state = |&id: &u32| MapInfo::from_id(id).unwrap().name() == b"EDGE_STATE";
    let state = MapData::from_id(maps.into_iter().find(is_state).unwrap()).unwrap();
    let (size, access) = (size_of::<Identity>(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the state starts with an `Identity`, and nothing else uses this mapping.
    unsafe {
        let start =
            mmap(std::ptr::null_mut(), size, access, MapFlags::SHARED, state.fd().as_fd(), 0)
                .unwrap();
        (*start.cast::<Identity>()).layout = 0;
        munmap(start, size).unwrap();
    }
}

#[test]
fn with_no_process_a_block_can_be_lifted_and_the_program_detached() {
    let Wired { network, kernel, state_dir, attachments } = Wired::new(&Policy::default());
    kernel.add_entry(entry(List::Block, BLOCKED)).unwrap();
    kernel.penalise(source(3), Penalty::Ban, 60 * SECOND).unwrap();
    drop((kernel, attachments));
    assert!(!first_source_gets_through(&network, 1));

    let unblock = |index| offline::unblock(state_dir.path(), source(index).into()).unwrap();
    assert_eq!([1, 1, 3, 3].map(unblock), [true, false, true, false]);
    assert!(first_source_gets_through(&network, 1));
    let detach = || network.server.enter(|| offline::detach(SERVER_DEVICE)).unwrap();
    assert_eq!([detach(), detach()], [true, false]);
    assert_eq!(
        network.server.run("tc", &["filter", "show", "dev", SERVER_DEVICE, "egress"]).unwrap(),
        ""
    );
}

#[test]
fn everything_but_loading_works_without_a_capability() {
    let Wired { network, kernel, state_dir, .. } = Wired::new(&Policy::default());
    let unprivileged = || {
        let none = rustix::thread::CapabilitySet::empty();
        let sets =
            rustix::thread::CapabilitySets { effective: none, permitted: none, inheritable: none };
        rustix::thread::set_capabilities(None, sets).unwrap();
        kernel.apply(&Policy::default()).unwrap();
        kernel.add_entry(entry(List::Allow, "198.18.0.2/32")).unwrap();
        kernel.replace_block_list(vec![source(1).into()], |_, _| {}).unwrap();
        kernel.penalise(source(3), Penalty::Ban, SECOND).unwrap();
        kernel.stats().unwrap();
        let options = Options { state_dir: state_dir.path().into(), verbose: false };
        assert!(matches!(Kernel::load(&options), Err(Error::NotPrivileged)));
    };
    thread::scope(|scope| scope.spawn(unprivileged).join().unwrap());
    assert!(!first_source_gets_through(&network, 1));
}
