//! HTTP/1.1 framing over a raw stream. An HTTP library would tidy away what the tests look for:
//! reason phrases, header case, missing lengths.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

#[allow(deprecated, reason = "loopback tests need no post-quantum key exchange")]
pub fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

/// Header lines in the order and case in which they were sent.
#[derive(Clone, Debug, Default)]
pub struct Headers(pub Vec<(String, String)>);

impl Headers {
    pub fn parsed(lines: &[httparse::Header]) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self(lines.iter().map(|line| (line.name.to_owned(), text(line.value))).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let line = self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        line.map(|(_, value)| value.as_str())
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.0.retain(|(key, _)| !key.eq_ignore_ascii_case(name));
        self.0.push((name.to_owned(), value.to_string()));
    }

    /// Whether a line has exactly this name, case included.
    pub fn spells(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| key == name)
    }

    pub fn content_length(&self) -> Option<usize> {
        self.get("Content-Length")?.parse().ok()
    }

    /// A whole message head that begins with `first_line`.
    pub fn head(&self, first_line: &str) -> Vec<u8> {
        let lines: String =
            self.0.iter().map(|(key, value)| format!("{key}: {value}\r\n")).collect();
        format!("{first_line}\r\n{lines}\r\n").into_bytes()
    }
}

/// A request's method, target and headers.
pub fn parse_request(head: &[u8]) -> io::Result<(String, String, Headers)> {
    let mut lines = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Request::new(&mut lines);
    parsed.parse(head).map_err(io::Error::other)?;
    let (method, target) = parsed.method.zip(parsed.path).unwrap_or_default();
    Ok((method.to_owned(), target.to_owned(), Headers::parsed(parsed.headers)))
}

/// A stream and the bytes that were read ahead from it.
pub struct Wire<S> {
    pub stream: S,
    ahead: Vec<u8>,
}

impl<S> Wire<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, ahead: Vec::new() }
    }
}

impl<S: AsyncWrite + Unpin> Wire<S> {
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }

    /// An empty chunk ends the body.
    pub async fn write_chunk(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()).await
    }
}

impl<S: AsyncRead + Unpin> Wire<S> {
    pub async fn read_head(&mut self) -> io::Result<Vec<u8>> {
        self.read_through(b"\r\n\r\n").await
    }

    pub async fn read_exactly(&mut self, length: usize) -> io::Result<Vec<u8>> {
        while self.ahead.len() < length {
            self.fill().await?;
        }
        Ok(self.ahead.drain(..length).collect())
    }

    /// At least one byte and at most `limit`.
    pub async fn read_some(&mut self, limit: usize) -> io::Result<Vec<u8>> {
        if self.ahead.is_empty() {
            self.fill().await?;
        }
        let rest = self.ahead.split_off(limit.min(self.ahead.len()));
        Ok(std::mem::replace(&mut self.ahead, rest))
    }

    pub async fn read_chunked(&mut self) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        loop {
            match self.read_chunk().await? {
                chunk if chunk.is_empty() => return Ok(body),
                chunk => body.extend(chunk),
            }
        }
    }

    /// Empty at the end of the body.
    pub async fn read_chunk(&mut self) -> io::Result<Vec<u8>> {
        let line = self.read_through(b"\r\n").await?;
        let size = usize::from_str_radix(String::from_utf8_lossy(&line).trim(), 16);
        let chunk = self.read_exactly(size.map_err(io::Error::other)?).await?;
        self.read_through(b"\r\n").await?;
        Ok(chunk)
    }

    pub async fn read_to_close(&mut self) -> io::Result<Vec<u8>> {
        loop {
            match self.fill().await {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    return Ok(std::mem::take(&mut self.ahead));
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn read_through(&mut self, end: &[u8]) -> io::Result<Vec<u8>> {
        loop {
            if let Some(at) = memchr::memmem::find(&self.ahead, end) {
                return self.read_exactly(at + end.len()).await;
            }
            self.fill().await?;
        }
    }

    async fn fill(&mut self) -> io::Result<()> {
        self.ahead.reserve(16 * 1024);
        match self.stream.read_buf(&mut self.ahead).await? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }
}
