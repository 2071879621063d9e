//! The axum service, over loopback.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::service;
use crate::support::{PATIENCE, fixture};

/// The reply's head and body.
fn post(address: SocketAddr, path: &str, body: &[u8]) -> (String, Vec<u8>) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(stream, "POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
    stream.write_all(body).unwrap();
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).unwrap();
    let body = reply.split_off(reply.windows(4).position(|end| end == b"\r\n\r\n").unwrap() + 4);
    (String::from_utf8(reply).unwrap(), body)
}

#[test]
#[ignore = "needs poppler-utils"]
fn service_turns_uploads_into_text_and_thumbnails() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(axum::serve(listener, runtime.block_on(service::app()).unwrap()).into_future());

    let pdf = std::fs::read(fixture("cjk.pdf")).unwrap();
    let client = || {
        let (head, body) = post(address, "/text", b"not a PDF");
        assert!(head.contains(" 422 ") && body == b"tool_failed", "{head}");
        let (head, text) = post(address, "/text", &pdf);
        assert!(
            head.contains(" 200 ") && str::from_utf8(&text).unwrap().contains("請求書"),
            "{head}"
        );
        let (head, image) = post(address, "/thumbnail", &pdf);
        assert!(head.contains("image/png") && image.starts_with(b"\x89PNG"), "{head}");
        assert_eq!(image[16..20], 256u32.to_be_bytes(), "the width");
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(client))));
}
