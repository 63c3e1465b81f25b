use std::sync::{Arc, Mutex};

use willfit_gpu::Features;
use willfit_ops::Limits;

use super::*;

const GIB: u64 = 1 << 30;

/// An idle card of 24 GiB in this slot.
fn card(vendor: u32, slot: u32) -> AdapterInfo {
    AdapterInfo {
        name: "a card".into(),
        backend: "vulkan",
        kind: AdapterKind::Discrete,
        driver: "first".into(),
        vendor,
        model: 0x2684,
        pci_address: Some(format!("0000:{slot:02x}:00.0")),
        uuid: Some(format!("GPU-{slot:02x}32f937-d72c-4106")),
        limits: Limits::NATIVE,
        features: Features { f16: true, subgroups: true, cooperative_matrices: true },
        total_bytes: Some(24 * GIB),
        free_bytes: Some(23 * GIB),
        used_bytes: None,
    }
}

fn nvidia(slot: u32) -> AdapterInfo {
    card(AdapterInfo::NVIDIA, slot)
}

fn standing(adapters: &[AdapterInfo], variables: &[(&str, &str)]) -> Standing {
    Standing::of(adapters, |name| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
}

#[test]
fn cudas_variable_counts_cards_by_address_and_knows_uuids() {
    // Vulkan lists them in an order of its own.
    let adapters = [nvidia(0xc1), nvidia(0x01), nvidia(0x41)];
    for (list, best) in [
        ("0", &[1][..]),
        ("2, 1", &[0, 2]),
        ("0,2,-1,1", &[1, 0]),
        ("GPU-41", &[2]),
        ("GPU-C132F937-D72C-4106,0", &[0, 1]),
        ("", &[]),
        ("3", &[]),
        ("GPU-", &[]),
        ("MIG-4132f937", &[]),
    ] {
        assert_eq!(standing(&adapters, &[("CUDA_VISIBLE_DEVICES", list)]).best, best, "{list}");
    }
    assert_eq!(standing(&adapters, &[("HIP_VISIBLE_DEVICES", "1")]).best, [0, 1, 2]);
    let reasons = standing(&adapters, &[("CUDA_VISIBLE_DEVICES", "0")]).passed_over;
    assert_eq!(reasons[0].as_ref().unwrap().to_string(), "CUDA_VISIBLE_DEVICES=0 leaves it out");
}

#[test]
fn hips_variable_counts_among_the_cards_that_rocrs_leaves() {
    let adapters = [1, 2, 3, 4].map(|slot| card(AdapterInfo::AMD, slot));
    assert_eq!(standing(&adapters, &[("ROCR_VISIBLE_DEVICES", "3,1")]).best, [3, 1]);
    assert_eq!(standing(&adapters, &[("ROCR_VISIBLE_DEVICES", "2,3"), ("HIP_VISIBLE_DEVICES", "1")]).best, [3]);
    assert_eq!(standing(&adapters, &[("CUDA_VISIBLE_DEVICES", "2")]).best, [2]);
    assert_eq!(standing(&adapters, &[("CUDA_VISIBLE_DEVICES", "2"), ("HIP_VISIBLE_DEVICES", "0")]).best, [0]);
}

#[test]
fn busy_cards_come_last_and_idle_ones_keep_their_order() {
    let with = |slot, free_bytes| AdapterInfo { free_bytes: Some(free_bytes), ..nvidia(slot) };
    let adapters = [with(1, GIB), with(2, 22 * GIB), with(3, 9 * GIB), with(4, 23 * GIB)];
    assert_eq!(standing(&adapters, &[]).best, [1, 3, 2, 0]);
    assert_eq!(standing(&adapters, &[("CUDA_VISIBLE_DEVICES", "0,2")]).best, [2, 0]);
}

#[test]
fn a_card_counts_once_however_many_drivers_reach_it() {
    let features = Features { cooperative_matrices: false, ..nvidia(0).features };
    let older = |slot| AdapterInfo { driver: "older".into(), features, ..card(AdapterInfo::AMD, slot) };
    let linux = [older(1), older(2), card(AdapterInfo::AMD, 1), card(AdapterInfo::AMD, 2)];
    assert_eq!(standing(&linux, &[]).best, [2, 3]);
    assert_eq!(standing(&linux, &[]).passed_over[1], Some(PassedOver::SameCard(3)));
    assert_eq!(standing(&linux, &[("ROCR_VISIBLE_DEVICES", "1")]).best, [3]);

    let dx12 = AdapterInfo { backend: "dx12", pci_address: None, uuid: None, features, ..nvidia(0) };
    assert_eq!(standing(&[nvidia(1), nvidia(2), dx12.clone(), dx12.clone()], &[]).best, [0, 1]);
    assert_eq!(standing(&[dx12.clone(), dx12], &[]).best, [0, 1]);
}

#[test]
fn an_integrated_adapter_needs_a_budget() {
    let integrated = |bytes| AdapterInfo {
        kind: AdapterKind::Integrated,
        total_bytes: Some(bytes),
        free_bytes: Some(bytes),
        ..card(AdapterInfo::AMD, 9)
    };
    let small = standing(&[integrated(256 << 20)], &[]);
    assert_eq!((small.best, &small.passed_over[0]), (vec![], &Some(PassedOver::NoMemory { free_bytes: 256 << 20 })));
    assert_eq!(standing(&[integrated(4 * GIB)], &[]).best, [0]);
    // A card that is full is still the user's card: its plan says what is missing.
    let full = AdapterInfo { free_bytes: Some(0), ..nvidia(1) };
    assert_eq!(standing(&[full, integrated(4 * GIB)], &[]).best, [0]);
}

/// With what the user is told.
fn pick(adapters: &[AdapterInfo], list: &str, wanted: Device, turn: usize) -> (Option<usize>, String) {
    let said = Arc::new(Mutex::new(String::new()));
    let heard = said.clone();
    let events = Events(Arc::new(move |event| *heard.lock().unwrap() += &format!("{event:?}")));
    match standing(adapters, &[("CUDA_VISIBLE_DEVICES", list)]).pick(adapters, wanted, turn, &events) {
        Ok(number) => (number, said.lock().unwrap().clone()),
        Err(error) => (None, format!("Error: {error}")),
    }
}

#[test]
fn the_user_is_told_whenever_the_first_card_is_not_taken() {
    let software = AdapterInfo { kind: AdapterKind::Software, pci_address: None, ..card(0x10005, 0) };
    let small = AdapterInfo { kind: AdapterKind::Integrated, free_bytes: Some(256 << 20), ..card(0x8086, 0) };
    let (server, laptop) = (&[nvidia(1), nvidia(2), software.clone()][..], &[small, software][..]);
    for (adapters, list, wanted, turn, number, words) in [
        (server, "0,1", Device::Auto, 0, Some(0), ""),
        (server, "0,1", Device::Auto, 3, Some(1), ""),
        (server, "1", Device::Auto, 0, Some(1), "CUDA_VISIBLE_DEVICES=1 leaves it out"),
        (server, "1", Device::Numbered(0), 0, Some(0), "used as asked"),
        (server, "1", Device::Numbered(3), 0, None, "Error: --device 3: there is no such adapter"),
        (server, "", Device::Auto, 0, None, "uses the CPU. --device 0 takes it"),
        (server, "", Device::Gpu, 0, Some(2), "uses a software driver"),
        (&server[..2], "", Device::Gpu, 0, None, "Error: --device gpu: a card is passed over"),
        (laptop, "0", Device::Auto, 0, None, "only 256 MiB of memory to offer, so willfit uses the CPU"),
    ] {
        let (picked, said) = pick(adapters, list, wanted, turn);
        assert_eq!(picked, number, "{list} {wanted}");
        assert!(said.contains(words) && said.is_empty() == words.is_empty(), "{list} {wanted}: {said}");
    }
}
