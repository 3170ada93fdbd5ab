//! The stream against tokio-rustls, over pipes that cut the bytes at every size.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::cipher::OutboundPlainMessage;
use rustls::pki_types::ServerName;
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ConnectionTrafficSecrets, ContentType, ServerConfig, SupportedCipherSuite,
    SupportedProtocolVersion,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, client};

use super::{Stream, Trust, client_config, provider};

type Ours = Box<Stream<DuplexStream>>;

fn server(version: &'static SupportedProtocolVersion, names: usize) -> Arc<ServerConfig> {
    let names: Vec<_> = (0..names).map(|n| format!("node-{n}.example")).collect();
    let made = rcgen::generate_simple_self_signed(names).unwrap();
    let config = ServerConfig::builder_with_provider(provider().into())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], made.signing_key.into());
    Arc::new(config.unwrap())
}

fn client(trust: &Trust) -> Arc<ClientConfig> {
    Arc::new(client_config(trust).unwrap())
}

fn name() -> ServerName<'static> {
    "node-0.example".try_into().unwrap()
}

async fn accepted(
    version: &'static SupportedProtocolVersion,
    pipe: usize,
) -> (Ours, client::TlsStream<DuplexStream>) {
    let (near, far) = duplex(pipe);
    let mut config = ServerConfig::clone(&server(version, 1));
    // The pipe may be too small for them, and the peer reads nothing until it has connected.
    config.send_tls13_tickets = 0;
    let theirs = TlsConnector::from(client(&Trust::Insecure)).connect(name(), far);
    tokio::try_join!(Stream::accept(config.into(), near), theirs).unwrap()
}

/// Sends `data` and closes, while it reads to the end, both in pieces of random sizes.
async fn swap(stream: impl AsyncRead + AsyncWrite, data: &[u8], seed: u64) -> Vec<u8> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let size = |random: &mut fastrand::Rng| {
        let most = 1 << random.u32(4..20);
        random.usize(1..most)
    };
    let write = async {
        let (mut random, mut rest) = (fastrand::Rng::with_seed(seed), data);
        while !rest.is_empty() {
            let piece = &rest[..size(&mut random).min(rest.len())];
            let halves = <[_; 2]>::from(piece.split_at(random.usize(..piece.len())));
            rest =
                &rest[writer.write_vectored(&halves.map(std::io::IoSlice::new)).await.unwrap()..];
        }
        writer.shutdown().await.unwrap();
    };
    let read = async {
        let (mut random, mut all) = (fastrand::Rng::with_seed(!seed), Vec::new());
        loop {
            let mut piece = vec![0; size(&mut random)];
            match reader.read(&mut piece).await.unwrap() {
                0 => return all,
                length => all.extend(&piece[..length]),
            }
        }
    };
    tokio::join!(write, read).1
}

async fn assert_swaps(
    ours: impl AsyncRead + AsyncWrite,
    theirs: impl AsyncRead + AsyncWrite,
    pipe: usize,
) {
    let (mut data, seed) = (vec![0; (pipe * 500).min(2 << 20)], pipe as u64);
    fastrand::Rng::with_seed(seed).fill(&mut data);
    let (out, back) = data.split_at(data.len() / 2);
    let (got, gave) = tokio::join!(swap(ours, out, seed), swap(theirs, back, seed + 1));
    assert!(got == back && gave == out, "through a pipe of {pipe}");
}

#[tokio::test]
async fn bytes_arrive_whole_however_they_are_cut() {
    for version in [&TLS12, &TLS13] {
        for pipe in [7, 1500, 16_401, 70_000, 1 << 20] {
            let (ours, theirs) = accepted(version, pipe).await;
            assert_swaps(ours, theirs, pipe).await;

            // This certificate takes three records.
            let ((near, far), config) = (duplex(pipe), server(version, 2000));
            let ours = async {
                let stream = Stream::connect(client(&Trust::Insecure), name(), near).await.unwrap();
                swap(stream, b"ping", 1).await
            };
            let theirs = async {
                swap(TlsAcceptor::from(config).accept(far).await.unwrap(), b"pong", 2).await
            };
            assert_eq!(tokio::join!(ours, theirs), (b"pong".to_vec(), b"ping".to_vec()));
        }
    }
}

#[tokio::test]
async fn the_peer_may_change_its_keys() {
    let (ours, mut theirs) = accepted(&TLS13, 4096).await;
    theirs.get_mut().1.refresh_traffic_keys().unwrap();
    assert_swaps(ours, theirs, 4096).await;
}

/// The server waits for the answer while we only read, so no write of ours would carry it.
#[tokio::test(start_paused = true)]
async fn a_request_to_renegotiate_is_refused_at_once() {
    let ((near, far), mut config) = (duplex(1 << 16), ServerConfig::clone(&server(&TLS12, 1)));
    config.enable_secret_extraction = true;
    let theirs = TlsAcceptor::from(Arc::new(config)).accept(far);
    let ours = Stream::connect(client(&Trust::Insecure), name(), near);
    let (mut ours, theirs) = tokio::try_join!(ours, theirs).unwrap();

    // rustls never asks for it, so the record is sealed here.
    let (mut far, session) = theirs.into_inner();
    let Some(SupportedCipherSuite::Tls12(suite)) = session.negotiated_cipher_suite() else {
        panic!("not TLS 1.2")
    };
    let (sequence, ConnectionTrafficSecrets::Aes256Gcm { key, iv }) =
        session.dangerous_extract_secrets().unwrap().tx
    else {
        panic!("not AES-256")
    };
    let (salt, nonce) = iv.as_ref().split_at(4);
    let hello_request = OutboundPlainMessage {
        typ: ContentType::Handshake,
        version: TLS12.version,
        payload: [0; 4][..].into(),
    };
    let record = suite.aead_alg.encrypter(key, salt, nonce).encrypt(hello_request, sequence);
    far.write_all(&record.unwrap().encode()).await.unwrap();

    let pause = Duration::from_secs(1);
    assert!(timeout(pause, ours.read_u8()).await.is_err());
    let answer = timeout(pause, far.read_u8()).await.expect("it is answered").unwrap();
    assert_eq!(ContentType::from(answer), ContentType::Alert);
}

#[tokio::test]
async fn a_quiet_stream_holds_no_buffer() {
    let (mut ours, mut theirs) = accepted(&TLS13, 5000).await;
    let (data, mut got, mut gave) = (vec![1; 100_000], vec![0; 100_000], vec![0; 100_000]);
    let near = async {
        for piece in got.chunks_mut(1000) {
            ours.read_exact(piece).await?;
        }
        ours.write_all(&data).await?;
        ours.flush().await
    };
    let far = async {
        theirs.write_all(&data).await?;
        theirs.flush().await?;
        theirs.read_exact(&mut gave).await
    };
    tokio::try_join!(near, far).unwrap();
    assert_eq!(ours.buffered(), 0);
}

#[tokio::test]
async fn an_end_without_close_notify_is_an_error_after_the_data() {
    let (mut ours, mut theirs) = accepted(&TLS13, 4096).await;
    theirs.write_all(b"half of a repl").await.unwrap();
    theirs.get_mut().0.shutdown().await.unwrap();
    let mut got = Vec::new();
    for _ in 0..2 {
        assert_eq!(ours.read_to_end(&mut got).await.unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }
    assert_eq!(got, b"half of a repl");
    ours.write_all(b"the other way is open").await.unwrap();
}

#[tokio::test]
async fn a_damaged_record_ends_both_ways_after_the_good_ones() {
    let (mut ours, mut theirs) = accepted(&TLS13, 4096).await;
    theirs.write_all(b"good").await.unwrap();
    theirs.get_mut().0.write_all(&[[23, 3, 3, 0, 32].as_slice(), &[0; 32]].concat()).await.unwrap();
    let mut got = Vec::new();
    assert_eq!(ours.read_to_end(&mut got).await.unwrap_err().kind(), ErrorKind::InvalidData);
    assert_eq!(got, b"good");
    assert!(ours.write_all(b"more").await.is_err());
    assert!(theirs.read_u8().await.unwrap_err().to_string().contains("BadRecordMac"));
}

#[tokio::test]
async fn a_refused_certificate_is_told_to_both_sides() {
    let (near, far) = duplex(1 << 16);
    let (ours, theirs) = tokio::join!(
        Stream::connect(client(&Trust::Fingerprints(Vec::new())), name(), near),
        Stream::accept(server(&TLS13, 1), far)
    );
    let (ours, theirs) = (ours.err().unwrap(), theirs.err().unwrap());
    assert!(ours.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()), "{ours}");
    assert!(theirs.to_string().contains("received fatal alert"), "{theirs}");
}

#[tokio::test]
async fn a_handshake_that_is_no_tls_or_has_no_end_is_refused() {
    // A hello of the largest size, one byte to a record.
    let hello = [1, 0, 255, 255].into_iter().chain([0; 60_000]);
    let crumbs: Vec<u8> = hello.flat_map(|byte| [22, 3, 1, 0, 1, byte]).collect();
    for (sent, kind) in [
        (&b"GET / HTTP/1.1\r\n\r\n"[..], ErrorKind::InvalidData),
        (&crumbs, ErrorKind::InvalidData),
        (&crumbs[..20], ErrorKind::UnexpectedEof),
    ] {
        let (near, mut far) = duplex(1 << 20);
        far.write_all(sent).await.unwrap();
        far.shutdown().await.unwrap();
        assert_eq!(Stream::accept(server(&TLS13, 1), near).await.err().unwrap().kind(), kind);
    }
}

#[tokio::test]
async fn an_alert_is_sent_even_behind_other_records() {
    let (mut config, mut asking) =
        (ServerConfig::clone(&server(&TLS13, 1)), ClientConfig::clone(&client(&Trust::Insecure)));
    (config.alpn_protocols, asking.alpn_protocols) = (vec![b"http/1.1".into()], vec![b"h2".into()]);
    let (near, far) = duplex(1 << 16);
    let theirs = TlsConnector::from(Arc::new(asking)).connect(name(), far);
    let (_, theirs) = tokio::join!(Stream::accept(config.into(), near), theirs);
    assert!(theirs.unwrap_err().to_string().contains("NoApplicationProtocol"));
}
