//! Finds the arrays of an `.npy` or `.npz` file, and reads one a few rows at a time.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use npyz::{Endianness, NpyHeader, Order};
use xconv_ir::DType;
use zip::{CompressionMethod, ZipArchive};

use super::type_codes::dtype_of;

/// NumPy's header for a plain array is a tenth of this.
const MAX_HEADER_BYTES: u64 = 4096;

/// An array in Fortran order has its rows interleaved, so it is read once for each block of this size.
const FORTRAN_BLOCK_BYTES: usize = 64 << 20;

/// Where the bytes of one `.npy` are.
#[derive(Debug, Clone)]
pub(super) struct Entry {
    /// Its key in an archive, or the stem of its file's name.
    pub name: String,
    pub path: PathBuf,
    start: u64,
    size: u64,
    compression: CompressionMethod,
    checksum: Option<u32>,
}

type Stream = CrcReader<Box<dyn Read + Send>>;

fn damaged(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

impl Entry {
    pub fn of_npy(path: &Path) -> io::Result<Self> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let (size, compression) = (path.metadata()?.len(), CompressionMethod::Stored);
        Ok(Self { name, path: path.to_owned(), start: 0, size, compression, checksum: None })
    }

    pub fn of_npz(path: &Path) -> io::Result<Vec<Self>> {
        let mut archive = ZipArchive::new(BufReader::new(File::open(path)?))?;
        let count = archive.len();
        let entry = |index| {
            let file = archive.by_index_raw(index)?;
            let name = file.name()?;
            Ok(Self {
                name: name.strip_suffix(".npy").unwrap_or(&name).to_owned(),
                path: path.to_owned(),
                start: file.data_start().ok_or_else(|| damaged("an entry has no data"))?,
                size: file.size(),
                compression: file.compression(),
                checksum: Some(file.crc32()),
            })
        };
        (0..count).map(entry).collect()
    }

    /// The header, and a reader at the first element. The archive's own readers borrow it, and so cannot be kept.
    fn open(&self) -> io::Result<(NpyHeader, Stream)> {
        let mut file = BufReader::new(File::open(&self.path)?);
        file.seek(SeekFrom::Start(self.start))?;
        let mut stream = CrcReader::new(match self.compression {
            CompressionMethod::Stored => Box::new(file) as Box<dyn Read + Send>,
            CompressionMethod::Deflated => Box::new(DeflateDecoder::new(file)),
            other => return Err(damaged(format!("{other} compression is not supported: use numpy.savez_compressed"))),
        });
        Ok((NpyHeader::from_reader(stream.by_ref().take(MAX_HEADER_BYTES))?, stream))
    }
}

/// An array that is being read from its first row to its last. A scalar has one row.
pub(super) struct Array {
    pub entry: Entry,
    pub dtype: DType,
    pub shape: Vec<usize>,
    big_endian: bool,
    fortran: bool,
    stream: Stream,
    next_row: usize,
    /// Rows from `next_row` on, gathered from Fortran order.
    block: io::Cursor<Vec<u8>>,
}

impl Array {
    pub fn open(entry: &Entry) -> io::Result<Self> {
        let (header, stream) = entry.open()?;
        let unsupported =
            || damaged(format!("its type {} is not a plain number: use .astype()", header.dtype().descr()));
        let npyz::DType::Plain(code) = header.dtype() else { return Err(unsupported()) };
        let dtype = dtype_of(&code).ok_or_else(unsupported)?;
        let bytes = header.shape().iter().try_fold(dtype.size() as u64, |bytes, &size| bytes.checked_mul(size));
        if bytes.and_then(|bytes| bytes.checked_add(stream.crc().amount().into())).is_none_or(|end| end > entry.size) {
            return Err(damaged(format!("the file is cut short: it cannot hold {dtype}{:?}", header.shape())));
        }
        Ok(Self {
            entry: entry.clone(),
            dtype,
            shape: header.shape().iter().map(|&size| size as usize).collect(),
            big_endian: code.endianness() == Endianness::Big,
            fortran: header.order() == Order::Fortran && header.shape().len() > 1,
            stream,
            next_row: 0,
            block: io::Cursor::default(),
        })
    }

    pub fn rows(&self) -> usize {
        self.shape.first().copied().unwrap_or(1)
    }

    fn row_bytes(&self) -> usize {
        self.shape.iter().skip(1).product::<usize>() * self.dtype.size()
    }

    /// The next `count` rows, row-major and little-endian. Every call must ask for as many.
    pub fn read(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(count * self.row_bytes())?;
        bytes.resize(count * self.row_bytes(), 0);
        if self.fortran && !bytes.is_empty() {
            if self.block.position() == self.block.get_ref().len() as u64 {
                let rows = (FORTRAN_BLOCK_BYTES / bytes.len()).max(1) * count;
                self.block = io::Cursor::new(self.gather(rows.min(self.rows() - self.next_row))?);
            }
            self.block.read_exact(&mut bytes)?;
        } else {
            self.stream.read_exact(&mut bytes)?;
        }
        self.next_row += count;
        if self.next_row == self.rows() && self.entry.checksum.is_some_and(|sum| sum != self.stream.crc().sum()) {
            return Err(damaged("its checksum does not match: the file is damaged"));
        }
        if self.big_endian {
            let part = if self.dtype == DType::C64 { 4 } else { self.dtype.size() };
            bytes.chunks_exact_mut(part).for_each(<[u8]>::reverse);
        }
        Ok(bytes)
    }

    /// Passes over the whole array, in which the first axis runs fastest, and keeps `count` rows from the next on.
    fn gather(&mut self, count: usize) -> io::Result<Vec<u8>> {
        self.stream = self.entry.open()?.1;
        let (size, row_bytes) = (self.dtype.size(), self.row_bytes());
        let mut block = vec![0; count * row_bytes];
        let mut column = vec![0; count * size];
        let [before, after] = [self.next_row, self.rows() - self.next_row - count].map(|rows| (rows * size) as u64);
        for position in 0..row_bytes / size {
            io::copy(&mut self.stream.by_ref().take(before), &mut io::sink())?;
            self.stream.read_exact(&mut column)?;
            io::copy(&mut self.stream.by_ref().take(after), &mut io::sink())?;
            let reverse = |(index, rest): (usize, usize), &axis: &usize| (index * axis + rest % axis, rest / axis);
            let offset = self.shape[1..].iter().fold((0, position), reverse).0 * size;
            for (row, element) in block.chunks_exact_mut(row_bytes).zip(column.chunks_exact(size)) {
                row[offset..][..size].copy_from_slice(element);
            }
        }
        Ok(block)
    }
}
