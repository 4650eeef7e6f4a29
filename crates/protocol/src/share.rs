//! The one rule by which users, addresses and branches share whatever is limited.

use std::net::{IpAddr, Ipv6Addr};

/// The party that an address counts as. For IPv6 that is the /64, all of which one host can use.
pub fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// Whether a party that holds `own` of the `total` in use may take one more.
///
/// It may hold three times what is still free. So one party alone gets three quarters, the next
/// three quarters of the rest, and a newcomer is refused only when nothing at all is left.
pub fn has_share(own: usize, total: usize, capacity: usize) -> bool {
    own < capacity.saturating_sub(total).saturating_mul(3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_parties_leave_room_for_the_next() {
        let mut total = 0;
        let mut take_all = || {
            let mut own = 0;
            while has_share(own, total, 1024) {
                own += 1;
                total += 1;
            }
            own
        };
        assert_eq!([(); 6].map(|()| take_all()), [768, 192, 48, 12, 3, 1]);
    }
}
