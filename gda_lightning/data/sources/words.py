"""What the names of folders, files and columns commonly mean."""

import re
import unicodedata
from functools import lru_cache

SPLITS = ("train", "validation", "test")
UNLABELLED = "unlabelled"  # This stands for the split of images that await their labels.
NO_SPLIT = "outside"  # This stands for the split of images that lie beside the split folders.
MAX_NAME_LENGTH = 4096  # Longer text is never a path, a class or a split.

# Programs spell a missing value so. Case matters: `Na` is sodium, and `na` a syllable.
MISSING_VALUE = re.compile(r"NA|<NA>|NaN|nan|NULL|null|(?i:#?n/a)|#[A-Z/0]+[!?]|[-?]")
# These name a split, but are also everyday words for a class or a property.
EVERYDAY_SPLIT_WORDS = {"valid", "dev", "development", "eval", "evaluation"}
GROUP_WORDS = (
    "patient|subject|case|lesion|scene|video|clip|sequence|smear|slide|group|person|participant"
    "|specimen|serial|session|study|series|site|user|author|photographer|part|batch|lot|wafer"
)
_SPLIT_WORDS = {
    "train": "train training trn trainval entrenamiento treino treinamento 训练 训练集",
    "validation": "val valid validation validate validating vali dev development eval evaluation "
    "validacion validación validacao validação validierung 验证 验证集",
    "test": "test testing tst holdout heldout prueba teste 测试 测试集",
    UNLABELLED: "pred predict prediction predictions inference infer unlabeled unlabelled unsup "
    "unsupervised",
}
_IMAGES = "image|images|img|imgs|jpegimages|data|dataset|files|jpg|jpeg|png"
_FILLER = re.compile(rf"{_IMAGES}|set|sets|split|folder|dir|labels?|list|samples|\d+")
_SPLIT_OF_WORD = {word: split for split, words in _SPLIT_WORDS.items() for word in words.split()}
_SPLIT_WORD = re.compile(rf"({'|'.join(_SPLIT_OF_WORD)})(?:{_IMAGES}|set|labels?)?")
_CONTAINER = re.compile(
    rf"(.* )?({_IMAGES})( part)?( \d+)+|(all )?({_IMAGES})|(part|batch|fold|shard|chunk) \d+"
)


def words(name: str) -> list[str]:
    """Split a name into lowercase words and numbers.

    >>> words("seg_trainSet2")
    ['seg', 'train', 'set', '2']
    """
    text = unicodedata.normalize("NFKC", name[:MAX_NAME_LENGTH])
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())


@lru_cache(2**14)
def split_in(name: str) -> tuple[str | None, str]:
    """Return the split that a name mentions, and whatever else it says.

    >>> split_in("cats_train")
    ('train', 'cats')
    """
    splits, other_words = set(), []
    for word in words(re.sub(r"(?i)(hold|held)[\W_]out", r"\1out", name)):
        if match := _SPLIT_WORD.fullmatch(word):
            splits.add(_SPLIT_OF_WORD[match[1]])
        elif not _FILLER.fullmatch(word):
            other_words.append(word)
    if UNLABELLED in splits:
        splits = {UNLABELLED}
    elif splits == {"train", "validation"}:
        splits = {"train"}
    return (splits.pop() if len(splits) == 1 else None), "_".join(other_words)


def plain_split(name: str) -> str | None:
    """Return the split, if the name says nothing else."""
    split, other_words = split_in(name)
    return None if other_words else split


def without_split(name: str) -> str:
    """Remove the split from a name, and keep the spelling of the rest.

    >>> without_split("Grade1_train_images")
    'Grade1'
    """

    def unless_filler(word: re.Match[str]) -> str:
        return word[0] if word[0].isdecimal() or split_in(word[0])[1] else ""

    word_pattern = r"(?i:(?:hold|held)[\W_]out)|[A-Z]*[^\W\d_A-Z]*\d*"
    return re.sub(r"^[\W_]+|[\s_.-]+$", "", re.sub(word_pattern, unless_filler, name))


def split_along(path: str) -> str | None:
    """Return the split that the innermost such part of a path names."""
    return next(filter(None, (split_in(part)[0] for part in reversed(path.split("/")))), None)


@lru_cache(2**14)
def is_container(name: str) -> bool:
    """Tell whether a folder's name says only that it holds images, as `images_part_2` does."""
    return bool(_CONTAINER.fullmatch(" ".join(words(name))))


def is_group_heading(heading: str) -> bool:
    """Tell whether a column is named like an id, as `patient` and `tile_id` are."""
    pattern = rf"(.* )?(({GROUP_WORDS})s?(id| .*)?|\w+ u?id)"
    return bool(re.fullmatch(pattern, " ".join(words(heading))))


def is_group_name(name: str) -> bool:
    """Tell whether a folder is named like one group, as `patient_7` is."""
    return bool(re.fullmatch(rf"({GROUP_WORDS})( id)? \d+", " ".join(words(name))))


@lru_cache(2**14)
def class_key(name: str) -> str:
    """Return one key for all spellings of a class: `No Tumor` and `no_tumor`, or `07` and `7`."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip().removesuffix(".")
    return re.sub(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])|^0+(?=\d+$)", "", folded)


def without_zeros(name: str) -> str:
    """Write a whole number such as `007` or `7.0` as `7`. Other text stays as it is."""
    match = re.fullmatch(r"(\d+)(\.0+)?", name)
    return (match[1].lstrip("0") or "0") if match else name


def group_key(name: str) -> str:
    """Return one key for all spellings of a group: `P7` and `p7`, or `007` and `7.0`."""
    return without_zeros(unicodedata.normalize("NFC", name).casefold())
