//! The processor's vector instructions, as bit masks over blocks of 64 bytes.

/// Operations on one block. Bit `n` of a mask stands for byte `n`.
pub(crate) trait Lanes: Copy {
    /// The bytes that equal `byte` once `ignored` bits are set in them.
    fn find(self, block: &[u8; 64], ignored: u8, byte: u8) -> u64;
    /// Each bit becomes the parity of itself and all lower bits.
    fn running_parity(self, mask: u64) -> u64;
}

/// A computation that is compiled for the vector unit. `run` must be `#[inline(always)]`.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(crate) trait Kernel {
    type Output;
    fn run(self, lanes: impl Lanes) -> Self::Output;
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn run<K: Kernel>(_: K) -> Option<K::Output> {
    None
}

#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::run;

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::{Kernel, Lanes};

    /// Runs `kernel`, or returns `None` if this processor lacks the instructions.
    #[inline]
    pub(crate) fn run<K: Kernel>(kernel: K) -> Option<K::Output> {
        #[target_feature(enable = "avx2,bmi1,bmi2,pclmulqdq,popcnt")]
        fn enabled<K: Kernel>(kernel: K) -> K::Output {
            kernel.run(Avx2)
        }
        let present = is_x86_feature_detected!("avx2")
            & is_x86_feature_detected!("bmi1")
            & is_x86_feature_detected!("bmi2")
            & is_x86_feature_detected!("pclmulqdq")
            & is_x86_feature_detected!("popcnt");
        // SAFETY: every feature that `enabled` uses has just been detected.
        present.then(|| unsafe { enabled(kernel) })
    }

    /// Made only by `run`, so holding one proves that the instructions exist.
    #[derive(Clone, Copy)]
    struct Avx2;

    impl Lanes for Avx2 {
        #[inline(always)]
        fn find(self, block: &[u8; 64], ignored: u8, byte: u8) -> u64 {
            let mut mask = 0;
            for offset in [0, 32] {
                // SAFETY: `self` proves AVX2, and the unaligned 32-byte load lies inside `block`.
                let half = unsafe {
                    let bytes = _mm256_loadu_si256(block.as_ptr().add(offset).cast());
                    let bytes = _mm256_or_si256(bytes, _mm256_set1_epi8(ignored.cast_signed()));
                    _mm256_movemask_epi8(_mm256_cmpeq_epi8(
                        bytes,
                        _mm256_set1_epi8(byte.cast_signed()),
                    ))
                };
                mask |= u64::from(half.cast_unsigned()) << offset;
            }
            mask
        }

        #[inline(always)]
        fn running_parity(self, mask: u64) -> u64 {
            // SAFETY: `self` proves PCLMULQDQ. A carry-less product with all ones is a running XOR.
            unsafe {
                let product = _mm_clmulepi64_si128(
                    _mm_cvtsi64_si128(mask.cast_signed()),
                    _mm_set1_epi8(-1),
                    0,
                );
                _mm_cvtsi128_si64(product).cast_unsigned()
            }
        }
    }
}
