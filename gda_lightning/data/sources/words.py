"""What the names of folders, files and columns commonly mean."""

import re
import unicodedata
from functools import lru_cache

SPLITS = ("train", "validation", "test")
UNLABELLED = "unlabelled"  # stands for a split of images that await their labels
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
_JOINED = re.compile(rf"({'|'.join(_SPLIT_OF_WORD)})(?:{_IMAGES}|set|labels?)?")
_CONTAINER = re.compile(
    rf"(.* )?({_IMAGES})( part)?( \d+)+|(all )?({_IMAGES})|(part|batch|fold|shard|chunk) \d+"
)
GROUP_WORDS = (
    "patient|subject|case|lesion|scene|video|clip|sequence|smear|slide|group|person|participant"
    "|specimen|serial|session|study|series|site|user|author|photographer|part|batch|lot|wafer"
)


def words(name: str) -> list[str]:
    """`seg_trainSet2` gives seg, train, set and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


@lru_cache(2**14)
def split_in(name: str) -> tuple[str | None, str]:
    """The split that a name speaks of, and whatever else it says: `cats_train` is train, cats."""
    found, rest = set(), []
    for word in words(re.sub(r"(?i)(hold|held)[\W_]out", r"\1out", name)):
        if match := _JOINED.fullmatch(word):
            found.add(_SPLIT_OF_WORD[match[1]])
        elif not _FILLER.fullmatch(word):
            rest.append(word)
    if UNLABELLED in found:
        found = {UNLABELLED}
    elif found == {"train", "validation"}:
        found = {"train"}
    return (found.pop() if len(found) == 1 else None), "_".join(rest)


def plain_split(name: str) -> str | None:
    """The split, if the name says nothing else."""
    split, rest = split_in(name)
    return None if rest else split


def without_split(name: str) -> str:
    """The class in a name such as `Grade1_train_images`, as it is spelt there."""

    def kept(word: re.Match[str]) -> str:
        return word[0] if word[0].isdecimal() or split_in(word[0])[1] else ""

    pieces = r"(?i:(?:hold|held)[\W_]out)|[A-Z]*[^\W\d_A-Z]*\d*"
    return re.sub(r"^[\W_]+|[\s_.-]+$", "", re.sub(pieces, kept, name))


def split_along(place: str) -> str | None:
    """The split that the innermost such part of a path names."""
    return next(filter(None, (split_in(part)[0] for part in reversed(place.split("/")))), None)


@lru_cache(2**14)
def is_container(name: str) -> bool:
    """Whether a folder's name says only that it holds images, as `images_part_2` does."""
    return bool(_CONTAINER.fullmatch(" ".join(words(name))))


def is_group_heading(heading: str) -> bool:
    pattern = rf"(.* )?(({GROUP_WORDS})s?(id| .*)?|\w+ u?id)"
    return bool(re.fullmatch(pattern, " ".join(words(heading))))


def is_group_name(name: str) -> bool:
    return bool(re.fullmatch(rf"({GROUP_WORDS})( id)? \d+", " ".join(words(name))))


@lru_cache(2**14)
def class_key(name: str) -> str:
    """The same for spellings of one class: `No Tumor` and `no_tumor`, or `07` and `7`."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip().removesuffix(".")
    return re.sub(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])|^0+(?=\d+$)", "", folded)


def group_key(name: str) -> str:
    """The same for spellings of one group: `P7` and `p7`, or `007` and a spreadsheet's `7.0`."""
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", unicodedata.normalize("NFC", name).casefold())
