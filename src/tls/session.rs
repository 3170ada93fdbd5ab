//! One rustls connection, driven through its unbuffered API: it works in the caller's buffers.

use std::io::{self, ErrorKind};

use bytes::BytesMut;
use rustls::CommonState;
use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, UnbufferedStatus};

pub enum Session {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

/// What there is to encrypt.
#[derive(Clone, Copy)]
pub enum Outbound<'a> {
    Data(&'a [u8]),
    CloseNotify,
}

/// What became of the bytes that the peer sent.
pub struct Received {
    /// The rest is the start of a record, and must be given again.
    pub used: usize,
    pub close_notify: bool,
}

enum Flow {
    Again,
    NeedsInput,
    CloseNotify,
}

impl Session {
    pub fn state(&self) -> &CommonState {
        match self {
            Self::Client(connection) => connection,
            Self::Server(connection) => connection,
        }
    }

    /// Takes in every whole record. Their data goes to `deliver`, and the protocol's own answers,
    /// such as the alert for an error, to `replies`. After an error the session must not be used.
    pub fn receive(
        &mut self,
        input: &mut [u8],
        mut deliver: impl FnMut(&[u8]),
        replies: &mut BytesMut,
    ) -> io::Result<Received> {
        let mut received = Received { used: 0, close_notify: false };
        loop {
            let rest = input.get_mut(received.used..).unwrap_or_default();
            let (used, flow) = self.step(rest, &mut deliver, replies).inspect_err(|_| {
                // rustls hands over what it has queued before it would look at the input again.
                while self.state().wants_write()
                    && self.step(&mut [], &mut deliver, replies).is_ok()
                {}
            })?;
            received.used += used;
            match flow {
                Flow::Again => {}
                Flow::CloseNotify => received.close_notify = true,
                Flow::NeedsInput => return Ok(received),
            }
        }
    }

    /// Returns how much of `output` it has filled. `unused` is what `receive` last left.
    pub fn encrypt(
        &mut self,
        outbound: Outbound<'_>,
        unused: &mut [u8],
        output: &mut [u8],
    ) -> io::Result<usize> {
        match self {
            Self::Client(it) => encrypt(it.process_tls_records(unused), outbound, output),
            Self::Server(it) => encrypt(it.process_tls_records(unused), outbound, output),
        }
    }

    fn step(
        &mut self,
        input: &mut [u8],
        deliver: &mut impl FnMut(&[u8]),
        replies: &mut BytesMut,
    ) -> io::Result<(usize, Flow)> {
        match self {
            Self::Client(it) => step(it.process_tls_records(input), deliver, replies),
            Self::Server(it) => step(it.process_tls_records(input), deliver, replies),
        }
    }
}

fn step<Side>(
    UnbufferedStatus { mut discard, state }: UnbufferedStatus<'_, '_, Side>,
    deliver: &mut impl FnMut(&[u8]),
    replies: &mut BytesMut,
) -> io::Result<(usize, Flow)> {
    match state.map_err(invalid)? {
        ConnectionState::ReadTraffic(mut traffic) => {
            while let Some(record) = traffic.next_record().transpose().map_err(invalid)? {
                discard += record.discard;
                deliver(record.payload);
            }
        }
        ConnectionState::EncodeTlsData(mut record) => {
            // Its size is told only to a caller that has too little room.
            if let Err(EncodeError::InsufficientSize(size)) = record.encode(&mut []) {
                let start = replies.len();
                replies.resize(start + size.required_size, 0);
                record.encode(&mut replies[start..]).map_err(io::Error::other)?;
            }
        }
        ConnectionState::TransmitTlsData(transmit) => transmit.done(),
        ConnectionState::PeerClosed => return Ok((discard, Flow::CloseNotify)),
        ConnectionState::WriteTraffic(_)
        | ConnectionState::BlockedHandshake
        | ConnectionState::Closed => return Ok((discard, Flow::NeedsInput)),
        // Early data, which no listener takes.
        _ => return Err(ErrorKind::Unsupported.into()),
    }
    Ok((discard, Flow::Again))
}

fn encrypt<Side>(
    status: UnbufferedStatus<'_, '_, Side>,
    outbound: Outbound<'_>,
    output: &mut [u8],
) -> io::Result<usize> {
    let ConnectionState::WriteTraffic(mut traffic) = status.state.map_err(invalid)? else {
        return Err(ErrorKind::BrokenPipe.into());
    };
    match outbound {
        Outbound::Data(data) => traffic.encrypt(data, output),
        Outbound::CloseNotify => traffic.queue_close_notify(output),
    }
    .map_err(io::Error::other)
}

pub fn invalid(error: rustls::Error) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, error)
}
