//! Durations, sizes, link rates and addresses as people write them.

use std::time::Duration;

use crate::{Error, Result};

pub fn duration(text: &str) -> Result<Duration> {
    let span = text.trim().parse::<jiff::Span>().ok();
    let signed = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    signed.and_then(|signed| signed.try_into().ok()).ok_or_else(|| {
        Error::usage(format!("\"{text}\" is not a duration")).fix("write it like \"500ms\", \"30s\", \"2h\" or \"7d\"")
    })
}

pub(super) fn size_bytes(text: &str) -> Result<u64> {
    let size = text.trim().parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64())
        .map_err(|_| Error::usage(format!("\"{text}\" is not a size")).fix("write it like \"500 MB\" or \"10 GiB\""))
}

/// Only rates in bits are accepted. `kB/s` and `kb/s` are easily confused, and a wrong rate floods or starves a link.
pub(super) fn bits_per_second(text: &str) -> Result<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let amount = lower.strip_suffix("bit/s").or(lower.strip_suffix("bps").filter(|_| !text.contains("Bps")));
    let bits = amount.and_then(|amount| amount.trim().parse::<bytesize::ByteSize>().ok()).map(|bits| bits.as_u64());
    bits.filter(|bits| *bits >= 300).ok_or_else(|| {
        Error::usage(format!("\"{text}\" is not a rate of 300 bit/s or more"))
            .fix("write it in bits, like \"9.6 kbit/s\" or \"2 Mbit/s\"")
    })
}

pub fn address(text: &str) -> Result<String> {
    let text = text.trim();
    if text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok()) {
        return Ok(text.to_owned());
    }
    Err(Error::usage(format!("\"{text}\" is not an address")).fix("write host:port, like \"hq.example:7840\""))
}
