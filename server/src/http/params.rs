//! A request's parameters, gathered from its query and its body.

use std::str::FromStr;

use axum::body::Body;
use bytes::Bytes;
use confstorm_proto::MAX_MESSAGE_BYTES;

use super::reply::ApiError;

/// The largest content with every byte percent-encoded, and room for the other fields.
const MAX_FORM_BYTES: usize = 3 * MAX_MESSAGE_BYTES + (1 << 20);
/// No call has a fifth as many.
const MAX_PARAMS: usize = 100;

#[derive(Default)]
pub struct Params {
    pairs: Vec<(String, String)>,
    /// The uploaded file, or a body that is not a form.
    pub body: Bytes,
}

impl Params {
    pub async fn add_body(
        &mut self,
        content_type: &str,
        body: Body,
        upload_limit: usize,
    ) -> Result<(), ApiError> {
        if let Ok(boundary) = multer::parse_boundary(content_type) {
            return Box::pin(self.add_parts(body, boundary, upload_limit)).await;
        }
        let is_form = content_type.to_lowercase().starts_with("application/x-www-form-urlencoded");
        let too_large =
            |_| ApiError::TooLarge(format!("the body was cut off, or is over {MAX_FORM_BYTES} bytes"));
        let body = axum::body::to_bytes(body, MAX_FORM_BYTES).await.map_err(too_large)?;
        if is_form {
            return self.add_form(&body);
        }
        self.body = body;
        Ok(())
    }

    pub fn add_form(&mut self, form: &[u8]) -> Result<(), ApiError> {
        for pair in form.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()) {
            let mut halves = pair.splitn(2, |&byte| byte == b'=').map(|half| {
                let spaced: Vec<u8> =
                    half.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
                percent_encoding::percent_decode(&spaced).collect::<Vec<u8>>()
            });
            let name = String::from_utf8_lossy(&halves.next().unwrap_or_default()).into_owned();
            self.add(name, halves.next().unwrap_or_default())?;
        }
        Ok(())
    }

    async fn add_parts(&mut self, body: Body, boundary: String, limit: usize) -> Result<(), ApiError> {
        let limit =
            multer::Constraints::new().size_limit(multer::SizeLimit::new().whole_stream(limit as u64));
        let mut parts = multer::Multipart::with_constraints(body.into_data_stream(), boundary, limit);
        let unreadable =
            |error: multer::Error| ApiError::Invalid(format!("the upload cannot be read: {error}"));
        while let Some(part) = parts.next_field().await.map_err(unreadable)? {
            let (name, value) =
                (part.name().unwrap_or("").to_owned(), part.bytes().await.map_err(unreadable)?);
            if name == "file" {
                self.body = value;
            } else {
                self.add(name, value.into())?;
            }
        }
        Ok(())
    }

    /// Refuses what is not UTF-8, where form libraries would replace it: that would damage content.
    fn add(&mut self, name: String, value: Vec<u8>) -> Result<(), ApiError> {
        if self.pairs.len() >= MAX_PARAMS {
            return Err(ApiError::Invalid(format!("a request may have at most {MAX_PARAMS} parameters")));
        }
        let value =
            String::from_utf8(value).map_err(|_| ApiError::Invalid(format!("{name:.64} is not UTF-8")))?;
        self.pairs.push((name, value));
        Ok(())
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.pairs.iter().filter(move |(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn required(&self, name: &'static str) -> Result<&str, ApiError> {
        self.values(name).next().ok_or(ApiError::Missing(name))
    }

    /// Blank means absent.
    pub fn optional(&self, name: &str) -> Option<&str> {
        self.values(name).find(|value| !value.trim().is_empty())
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.optional(name) == Some(value)
    }

    /// The items of a parameter that is comma-separated, repeated, or both.
    pub fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        self.values(name).flat_map(|value| value.split(',')).map(str::trim).filter(|item| !item.is_empty())
    }

    pub fn numbers<T: FromStr>(&self, name: &str) -> impl Iterator<Item = Result<T, ApiError>> {
        self.list(name).map(move |text| {
            text.parse().map_err(|_| ApiError::Invalid(format!("{name} takes whole numbers, not {text:.32}")))
        })
    }
}
