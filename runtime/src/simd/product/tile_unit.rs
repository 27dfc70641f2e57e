//! The instructions of AMX, whose intrinsics are not stable, and the system's leave to use them.
//!
//! The compiler keeps nothing in the tiles, so they hold their values from one block of assembly to the next.

#![allow(unsafe_code)]

use std::arch::asm;
use std::marker::PhantomData;

use super::amx::{ROW_BYTES, SIDE, TileUnit};
use crate::isa::{Isa, IsaKind};

/// Whether the CPU has tiles of int8, and the system lets every thread of this process use them from now on.
#[cfg(target_os = "linux")]
pub(crate) fn request_amx() -> bool {
    use std::arch::x86_64::__cpuid_count;

    const TILE_AND_INT8: u32 = 1 << 24 | 1 << 25;
    const ARCH_PRCTL: i64 = 158;
    const REQUEST_PERMISSION: u64 = 0x1023;
    const TILE_DATA: u64 = 18;
    if __cpuid_count(0, 0).eax < 7 || __cpuid_count(7, 0).edx & TILE_AND_INT8 != TILE_AND_INT8 {
        return false;
    }
    let status: i64;
    // SAFETY: the call takes two numbers, touches no memory of ours, and changes only the registers named.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") ARCH_PRCTL => status, in("rdi") REQUEST_PERMISSION, in("rsi") TILE_DATA,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    status == 0
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn request_amx() -> bool {
    false
}

/// The operand of `ldtilecfg`.
#[derive(PartialEq)]
#[repr(C, align(64))]
struct Configuration([u8; 64]);

static WHOLE_TILES: Configuration = {
    let mut bytes = [0; 64];
    // The palette. Then each tile has 16 bits for the bytes of a row, and further on a byte for its rows.
    bytes[0] = 1;
    let mut tile = 0;
    while tile < 8 {
        bytes[16 + 2 * tile] = ROW_BYTES as u8;
        bytes[48 + tile] = SIDE as u8;
        tile += 1;
    }
    Configuration(bytes)
};

/// The proof that [`request_amx`] was granted.
#[derive(Clone, Copy)]
pub(super) struct Hardware(());

/// It cannot leave the thread whose tiles were configured.
pub(super) struct Configured(PhantomData<*const ()>);

impl Hardware {
    pub fn new(isa: Isa) -> Self {
        assert_eq!(isa.kind(), IsaKind::Amx);
        Self(())
    }
}

#[inline(always)]
fn holds_a_tile(bytes: &[u8], stride: usize) -> bool {
    stride.saturating_mul(SIDE - 1).saturating_add(ROW_BYTES) <= bytes.len()
}

impl TileUnit for Hardware {
    type Tiles = Configured;

    /// Each thread has its own configuration, which the caller's other libraries may change between our runs. Reading
    /// it is several times quicker than loading it.
    #[inline]
    fn configure(self) -> Configured {
        let mut current = Configuration([0; 64]);
        // SAFETY: `self` proves the instructions. One writes the 64 bytes of `current`, and the other reads a valid
        // configuration.
        unsafe {
            asm!("sttilecfg [{}]", in(reg) &raw mut current, options(nostack, preserves_flags));
            if current != WHOLE_TILES {
                asm!("ldtilecfg [{}]", in(reg) &raw const WHOLE_TILES, options(nostack, readonly, preserves_flags));
            }
        }
        Configured(PhantomData)
    }

    #[inline(always)]
    fn load<const TILE: usize>(_: &mut Configured, bytes: &[u8], stride: usize) {
        assert!(holds_a_tile(bytes, stride));
        // SAFETY: the tiles are configured, and each row that is read lies in `bytes`.
        unsafe {
            asm!(
                "tileloadd tmm{tile}, [{base} + {stride} * 1]",
                tile = const TILE, base = in(reg) bytes.as_ptr(), stride = in(reg) stride,
                options(nostack, readonly, preserves_flags),
            );
        }
    }

    #[inline(always)]
    fn store<const TILE: usize>(_: &mut Configured, bytes: &mut [u8], stride: usize) {
        assert!(holds_a_tile(bytes, stride));
        // SAFETY: the tiles are configured, and each row that is written lies in `bytes`.
        unsafe {
            asm!(
                "tilestored [{base} + {stride} * 1], tmm{tile}",
                tile = const TILE, base = in(reg) bytes.as_mut_ptr(), stride = in(reg) stride,
                options(nostack, preserves_flags),
            );
        }
    }

    #[inline(always)]
    fn dot<const SUMS: usize, const ACTIVATIONS: usize, const WEIGHTS: usize>(_: &mut Configured) {
        // SAFETY: the tiles are configured, with shapes that agree, and the instruction touches nothing else.
        unsafe {
            asm!(
                "tdpbusd tmm{}, tmm{}, tmm{}",
                const SUMS, const ACTIVATIONS, const WEIGHTS,
                options(nostack, nomem, preserves_flags),
            );
        }
    }
}
