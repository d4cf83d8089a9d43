"""Reading and writing XML, and the ZIP archives of XML that DOCX and XLSX files are."""

import io
import re
import zipfile
import zlib
from typing import TypeAlias

from lxml import etree

from lit_seq.documents.document import Document
from lit_seq.errors import UserError, require

XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
Element: TypeAlias = etree._Element


def parse_xml(data: bytes, part: str = "") -> Element:
    """Parse XML and return its root. External entities are never loaded, and libxml2 bounds entity expansion."""
    try:
        return etree.fromstring(data, etree.XMLParser(resolve_entities="internal", strip_cdata=False))
    except etree.XMLSyntaxError as error:
        place = f"line {error.lineno} of {part}" if part else f"line {error.lineno}"
        raise UserError(f"{place}: not valid XML ({error.msg}). Save or export it again.") from None


def xml_bytes(root: Element) -> bytes:
    """Return a whole XML file, in UTF-8."""
    tree = root.getroottree()
    return etree.tostring(tree, encoding="UTF-8", xml_declaration=True, standalone=tree.docinfo.standalone or None)


def local_name(element: Element) -> str:
    """Return an element's name without its namespace, or "" for a comment."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def sibling_tag(element: Element, name: str) -> str:
    """Return the tag for `name` in an element's namespace."""
    return element.tag.removesuffix(local_name(element)) + name


class Archive:
    """A DOCX or XLSX archive. `roots` holds the parsed XML of each member whose name matches the regex `wanted`."""

    def __init__(self, document: Document, wanted: str) -> None:
        limit = document.settings.max_bytes
        advice = "Open it, and save it again without a password."
        try:
            archive = zipfile.ZipFile(io.BytesIO(document.data))
            members = archive.infolist()
            size = sum(member.file_size for member in members)
            require(size <= limit, f"it unpacks to {size:,} bytes, and the limit is {limit:,}. Split it.")
            # Only these two methods, and a `read` with a size, stop at the size that a member declares.
            methods = {member.compress_type for member in members}
            require(methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, f"its compression is unusual. {advice}")
            self._members = [(member, archive.open(member).read(member.file_size)) for member in members]
        except UserError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
            raise UserError(f"it is damaged, encrypted or in another format ({error}). {advice}") from None
        named = ((member.filename, data) for member, data in self._members)
        self.roots = {name: parse_xml(data, name) for name, data in named if re.fullmatch(wanted, name)}
        require(self.roots, f"it is not in the format that its extension names. {advice}")

    def packed(self) -> bytes:
        """Return the archive's bytes, with any changes made to `roots`."""
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for member, data in self._members:
                name = member.filename
                archive.writestr(member, xml_bytes(self.roots[name]) if name in self.roots else data)
        return packed.getvalue()
