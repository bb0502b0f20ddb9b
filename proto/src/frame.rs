//! gRPC's length-prefixed messages.

use bytes::{BufMut, Bytes, BytesMut};
use prost::Message;

use crate::{Malformed, Payload};

/// The largest message that Nacos and its SDKs accept.
pub const MAX_MESSAGE_BYTES: usize = 10 * 1024 * 1024;

/// A compression flag and a big-endian length.
const PREFIX_BYTES: usize = 5;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a compressed message arrived, though none was asked for")]
    Compressed,
    #[error("a message of {0} bytes is over the limit of {MAX_MESSAGE_BYTES}")]
    TooLarge(usize),
}

impl Payload {
    /// The payload as one gRPC message, prefix included.
    pub fn to_frame(&self) -> Bytes {
        let length = self.encoded_len();
        let mut frame = Vec::with_capacity(PREFIX_BYTES + length);
        frame.put_u8(0);
        frame.put_u32(u32::try_from(length).unwrap_or(u32::MAX));
        self.encode_raw(&mut frame);
        frame.into()
    }

    /// Decodes a message without its prefix. The fields share its buffer.
    pub fn from_message(message: Bytes) -> Result<Self, Malformed> {
        Self::decode(message).map_err(|error| Malformed(error.to_string()))
    }
}

/// The size of the frame that `bytes` starts with, once its prefix has arrived.
fn frame_size(bytes: &[u8]) -> Result<Option<usize>, FrameError> {
    let Some(&[flag, a, b, c, d]) = bytes.first_chunk::<PREFIX_BYTES>() else { return Ok(None) };
    match u32::from_be_bytes([a, b, c, d]) as usize {
        _ if flag != 0 => Err(FrameError::Compressed),
        length if length > MAX_MESSAGE_BYTES => Err(FrameError::TooLarge(length)),
        length => Ok(Some(PREFIX_BYTES + length)),
    }
}

/// The message in `chunk`, if the chunk is exactly one uncompressed frame.
pub fn whole_message(chunk: &Bytes) -> Option<Bytes> {
    (frame_size(chunk) == Ok(Some(chunk.len()))).then(|| chunk.slice(PREFIX_BYTES..))
}

/// Splits a stream's chunks into messages. It copies only messages that do not fill a chunk exactly.
#[derive(Debug, Default)]
pub struct FrameReader {
    whole: Option<Bytes>,
    partial: BytesMut,
}

impl FrameReader {
    pub fn push(&mut self, chunk: &Bytes) {
        match whole_message(chunk) {
            Some(message) if self.whole.is_none() && self.partial.is_empty() => self.whole = Some(message),
            _ => self.partial.extend_from_slice(chunk),
        }
    }

    pub fn next_message(&mut self) -> Result<Option<Bytes>, FrameError> {
        if self.whole.is_some() {
            return Ok(self.whole.take());
        }
        let Some(size) = frame_size(&self.partial)? else { return Ok(None) };
        if self.partial.len() < size {
            self.partial.reserve(size - self.partial.len());
            return Ok(None);
        }
        let frame = self.partial.split_to(size).freeze();
        if self.partial.is_empty() {
            self.partial = BytesMut::new();
        }
        Ok(Some(frame.slice(PREFIX_BYTES..)))
    }
}
