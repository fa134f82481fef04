//! What can go wrong, in CUDA's terms.

pub type Result<T> = std::result::Result<T, Error>;

/// CUDA's error codes, numbered as its runtime numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    InvalidValue = 1,
    OutOfMemory = 2,
    NotInitialized = 3,
    Deinitialized = 4,
    InvalidConfiguration = 9,
    InvalidPitch = 12,
    InvalidSymbol = 13,
    InvalidChannels = 20,
    InvalidDirection = 21,
    InvalidFilter = 26,
    InvalidNormalization = 27,
    MissingConfiguration = 52,
    InvalidFunction = 98,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidImage = 200,
    InvalidContext = 201,
    NoKernelImage = 209,
    UnsupportedLimit = 215,
    InvalidPtx = 218,
    FileNotFound = 301,
    InvalidHandle = 400,
    IllegalState = 401,
    NotFound = 500,
    NotReady = 600,
    IllegalAddress = 700,
    LaunchOutOfResources = 701,
    LaunchTimeout = 702,
    PeerAlreadyEnabled = 704,
    PeerNotEnabled = 705,
    ContextDestroyed = 709,
    Assert = 710,
    AlreadyRegistered = 712,
    NotRegistered = 713,
    IllegalInstruction = 715,
    MisalignedAddress = 716,
    InvalidAddressSpace = 717,
    InvalidPc = 718,
    LaunchFailure = 719,
    CooperativeLaunchTooLarge = 720,
    NotPermitted = 800,
    NotSupported = 801,
    CaptureUnsupported = 900,
    CaptureInvalidated = 901,
    CaptureMerge = 902,
    CaptureUnmatched = 903,
    CaptureUnjoined = 904,
    CaptureIsolation = 905,
    CaptureImplicit = 906,
    CapturedEvent = 907,
    CaptureWrongThread = 908,
    GraphUpdateFailure = 910,
    InvalidClusterSize = 912,
    Unknown = 999,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub code: Code,
    /// What the user should be told, where the code alone would leave them guessing.
    pub explanation: Option<String>,
    /// Whether the cause may be a limit or a bug of lanescope's, where a GPU would have gone on.
    pub is_limitation: bool,
}

impl Code {
    pub fn because(self, explanation: impl Into<String>) -> Error {
        use Code::{InvalidImage, InvalidPtx, NoKernelImage, NotSupported, Unknown};
        let is_limitation = matches!(self, InvalidImage | InvalidPtx | NoKernelImage | NotSupported | Unknown);
        Error { code: self, explanation: Some(explanation.into()), is_limitation }
    }

    /// Fails with this code unless `condition` holds.
    pub fn unless(self, condition: bool) -> Result<()> {
        if condition { Ok(()) } else { Err(self.into()) }
    }
}

impl From<Code> for Error {
    fn from(code: Code) -> Self {
        Self { code, explanation: None, is_limitation: false }
    }
}
