//! Kafka's four codecs, with a bound on what is decompressed.

use std::borrow::Cow;
use std::io::{self, Read, Write};

/// Opens the framing that Java's snappy library adds, before two version numbers. Other clients send raw snappy.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

const LZ4_MAGIC: &[u8] = b"\x04\x22\x4d\x18";

/// Beyond `limit` bytes it fails with [`io::ErrorKind::FileTooLarge`].
pub fn decompress(codec: i16, bytes: &[u8], limit: usize) -> io::Result<Cow<'_, [u8]>> {
    let plain = match codec {
        0 => return Ok(Cow::Borrowed(bytes)),
        1 => gzip(bytes, limit),
        2 => snappy(bytes, limit),
        3 => lz4(bytes, limit),
        4 => zstd::Decoder::with_buffer(bytes).and_then(|decoder| read_within(decoder, limit)),
        _ => Err(io::Error::other(format!("there is no codec {codec}"))),
    };
    plain.map(Cow::Owned).map_err(|error| match error.kind() {
        kind @ io::ErrorKind::FileTooLarge => {
            io::Error::new(kind, format!("the batch decompresses to more than {limit} bytes"))
        }
        _ => io::Error::other(format!("the batch cannot be decompressed: {error}")),
    })
}

pub fn compress(codec: i16, plain: Vec<u8>) -> io::Result<Vec<u8>> {
    match codec {
        0 => Ok(plain),
        1 => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(&plain)?;
            encoder.finish()
        }
        2 => {
            let (mut encoder, mut framed) = (snap::raw::Encoder::new(), [XERIAL_MAGIC, XERIAL_VERSIONS].concat());
            for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                let block = encoder.compress_vec(block)?;
                framed.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
            }
            Ok(framed)
        }
        3 => {
            let layout = lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB);
            let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(layout, Vec::new());
            encoder.write_all(&plain)?;
            Ok(encoder.finish()?)
        }
        4 => zstd::bulk::compress(&plain, zstd::DEFAULT_COMPRESSION_LEVEL),
        _ => Err(io::Error::other(format!("there is no codec {codec}"))),
    }
}

fn read_within(decoder: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut decoder = decoder.take(limit as u64);
    let mut plain = Vec::new();
    decoder.read_to_end(&mut plain)?;
    if plain.len() == limit && decoder.into_inner().read(&mut [0])? > 0 {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(plain)
}

/// librdkafka reads only the first member.
fn gzip(mut bytes: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let plain = read_within(flate2::bufread::GzDecoder::new(&mut bytes), limit)?;
    if bytes.is_empty() { Ok(plain) } else { Err(io::Error::other("it goes on after its first gzip member")) }
}

/// The decoder takes more than consumers do: a frame that is cut short, has linked blocks, or is followed by more.
fn lz4(mut bytes: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    if after_lz4_frame(bytes) != Some(&[]) {
        return Err(io::Error::other("it is not one whole LZ4 frame of independent blocks"));
    }
    let plain = read_within(lz4_flex::frame::FrameDecoder::new(&mut bytes), limit)?;
    if bytes.is_empty() { Ok(plain) } else { Err(io::Error::other("an LZ4 block is empty")) }
}

fn after_lz4_frame(bytes: &[u8]) -> Option<&[u8]> {
    let [flags, _block_size, rest @ ..] = bytes.strip_prefix(LZ4_MAGIC)? else { return None };
    let [is_independent, sums_blocks, states_size, sums_content] =
        [5, 4, 3, 2].map(|bit| usize::from(flags >> bit & 1));
    let header_checksum = 1;
    let mut blocks = rest.get(8 * states_size + header_checksum..).filter(|_| is_independent == 1)?;
    loop {
        let (size, rest) = blocks.split_first_chunk()?;
        blocks = match u32::from_le_bytes(*size) {
            0 => return rest.get(4 * sums_content..),
            // The top bit marks a block that is stored as it is.
            size => rest.get((size & u32::MAX >> 1) as usize + 4 * sums_blocks..)?,
        };
    }
}

fn snappy(bytes: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    let Some(framed) = bytes.strip_prefix(XERIAL_MAGIC) else {
        return append_snappy_block(bytes, &mut plain, limit).map(|()| plain);
    };
    let cut_short = || io::Error::from(io::ErrorKind::UnexpectedEof);
    let mut blocks = framed.get(XERIAL_VERSIONS.len()..).ok_or_else(cut_short)?;
    while !blocks.is_empty() {
        let (length, rest) = blocks.split_first_chunk().ok_or_else(cut_short)?;
        let (block, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or_else(cut_short)?;
        append_snappy_block(block, &mut plain, limit)?;
        blocks = rest;
    }
    Ok(plain)
}

fn append_snappy_block(block: &[u8], plain: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    let (start, length) = (plain.len(), snap::raw::decompress_len(block)?);
    if length > limit - start {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    plain.resize(start + length, 0);
    snap::raw::Decoder::new().decompress(block, &mut plain[start..])?;
    Ok(())
}
