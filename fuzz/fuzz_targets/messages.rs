//! What the launcher, the tool's process and the caller are sent.
#![no_main]

use pdfx_sandbox::testing::{Control, Event, Notice, Order, Request, decode};

fn round_trip<T: serde::Serialize + serde::de::DeserializeOwned>(data: &[u8]) -> Option<T> {
    let message = decode::<T>(data).ok()?;
    let bytes = postcard::to_vec(&message).unwrap();
    assert_eq!(postcard::to_vec(&decode::<T>(&bytes).unwrap()).unwrap(), bytes);
    Some(message)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    round_trip::<Event>(data);
    round_trip::<Control>(data);
    round_trip::<Notice>(data);
    round_trip::<Order>(data);
    if let Some(Request::Launch(launch)) = round_trip(data) {
        for filter in launch.plan.filter.iter().chain(&launch.traced_filter) {
            filter.decide(0, 0, [0; 6]);
        }
    }
});
