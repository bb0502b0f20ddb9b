//! Decodes a reply once for all the clients on a thread that receive the very same bytes.
//!
//! Parsing and hashing one config for each of ten thousand clients would cost the generator more than
//! the server spends on sending it. Real clients each have their own processor for that.

use std::cell::RefCell;
use std::sync::Arc;

use confstorm_proto::{Document, Malformed, Payload, Response};
use foldhash::HashMap;

/// When either limit is reached the cache starts again, empty.
const MAX_ENTRIES: usize = 1024;
const MAX_BYTES: usize = 32 * 1024 * 1024;

#[derive(Default)]
struct Cache {
    by_json: HashMap<Box<[u8]>, Arc<Document>>,
    bytes: usize,
}

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

pub fn decode(payload: &Payload) -> Result<Response, Malformed> {
    if payload.type_name() != "ConfigQueryResponse" {
        return Response::decode(payload);
    }
    CACHE.with_borrow_mut(|cache| {
        let json = payload.json();
        if let Some(document) = cache.by_json.get(json) {
            return Ok(Response::Config(document.clone()));
        }
        let response = Response::decode(payload)?;
        if let Response::Config(document) = &response {
            if cache.by_json.len() >= MAX_ENTRIES || cache.bytes + json.len() > MAX_BYTES {
                *cache = Cache::default();
            }
            cache.bytes += json.len();
            cache.by_json.insert(json.into(), document.clone());
        }
        Ok(response)
    })
}
