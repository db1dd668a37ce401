-- Dissects emx's packets, on any UDP port and in raw frames. docs/wire-protocol.md has the formats.
--
--   tshark -X lua_script:emx.lua -r capture.pcap
--
-- Wireshark has had Lua 5.2 to 5.4, which share no operators on bits, so this uses arithmetic.

local emx = Proto("emx", "emx message passing")

local MARKER, REFUSAL = 0xe2, 2
local HEADER, CHECK, SEAL = 12, 4, 24
local SEALED, HAS_TRAIN, PADDED = 0x80, 0x40, 0x20
-- The link's two ports come before the packet in a raw frame.
local ETHER_TYPES, PORTS = { 0x88b5, 0x88b6 }, 8

local function bits(value, lowest, count)
  return math.floor(value / 2 ^ lowest) % math.floor(2 ^ count)
end

local function from_zero(names)
  local numbered = {}
  for index, name in ipairs(names) do
    numbered[index - 1] = name
  end
  return numbered
end

-- Fields

local fields, sizes = {}, {}
local kind_names, frame_names = {}, {}
local SIZES = { uint8 = 1, uint16 = 2, uint32 = 4, uint64 = 8, ipv4 = 4, ipv6 = 16, ether = 6 }

local function field(name, kind, label, ...)
  fields[name], sizes[name] = ProtoField[kind]("emx." .. name, label, ...), SIZES[kind]
end

local function flag(name, label, mask)
  fields[name], sizes[name] = ProtoField.bool("emx." .. name, label, 8, nil, mask), 1
end

local undecoded = ProtoExpert.new("emx.malformed", "Not a packet of emx", expert.group.MALFORMED, expert.severity.ERROR)
local loss = ProtoExpert.new("emx.loss", "Packets are missing", expert.group.SEQUENCE, expert.severity.NOTE)
emx.experts = { undecoded, loss }

-- Reads fields one after another. Reading past its end raises an error, which marks the packet.

local Reader = {}
Reader.__index = Reader

local function reader(tvb, at, stop)
  return setmetatable({ tvb = tvb, at = at, stop = stop }, Reader)
end

function Reader:left()
  return self.stop - self.at
end

function Reader:peek(size)
  if size > self:left() then
    error("it ends in the middle of a field", 0)
  end
  return self.tvb(self.at, size)
end

function Reader:take(size)
  local range = self:peek(size)
  self.at = self.at + size
  return range
end

-- Little-endian numbers. Returns their values.
function Reader:numbers(tree, name, ...)
  if name then
    local range = self:take(sizes[name])
    tree:add_le(fields[name], range)
    return range:len() == 8 and range:le_uint64() or range:le_uint(), self:numbers(tree, ...)
  end
end

-- Bytes, text or an address in network order.
function Reader:bytes(tree, name, size)
  if size ~= 0 then
    local range = self:take(size or sizes[name])
    tree:add(fields[name], range)
    return range
  end
end

-- Fields that share one byte. Returns that byte.
function Reader:packed(tree, ...)
  local range = self:take(1)
  for _, name in ipairs({ ... }) do
    tree:add(fields[name], range)
  end
  return range:uint()
end

-- A subtree over all that `read` takes. Returns what that does.
function Reader:group(tree, label, read)
  local start, subtree = self.at, tree:add(self:peek(1), label)
  local result = read(subtree)
  subtree:set_len(self.at - start)
  return result
end

-- Ports and names

local LOCATORS = { "ipv4", "ipv6", "mac" }

field("id", "uint64", "Endpoint", base.HEX)
field("ipv4", "ipv4", "IPv4 address")
field("ipv6", "ipv6", "IPv6 address")
field("mac", "ether", "MAC address")
field("rail", "uint8", "Rail")
field("mtu", "uint16", "MTU")
field("host", "string", "Host")
field("reply_token", "uint64", "Token for replies", base.HEX)
field("nic", "ether", "NIC id")
field("board", "uint8", "Board")
field("listener", "uint16", "Listener's number")

local function locator(r, tree, kind)
  r:bytes(tree, LOCATORS[kind] or error("a locator is of no known kind", 0))
end

local function ports(r, tree)
  for _ = 1, r:take(1):uint() do
    r:group(tree, "Port", function(subtree)
      r:numbers(subtree, "rail")
      local kind = r:take(1):uint()
      r:numbers(subtree, "mtu")
      locator(r, subtree, kind)
    end)
  end
end

local function host(r, tree)
  local name = r:bytes(tree, "host", r:take(1):uint())
  return name and name:string() or ""
end

-- Returns the listener's number.
local function name_record(r, tree)
  r:bytes(tree, "nic")
  return select(2, r:numbers(tree, "board", "listener"))
end

-- Frames. Each is read by a function of the reader, its tree and its first byte, which may return a summary.

local frames = {}

local function frame(number, name, read)
  frames[number], frame_names[number] = read or function() end, name
end

field("space", "uint8", "Space", base.DEC, from_zero({ "Tagged", "Remote", "Untagged", "Active" }), 0x60)
field("tag", "uint64", "Tag", base.HEX)
field("data", "uint64", "Data", base.HEX)
field("message", "uint64", "Message number")
field("message_low", "uint32", "Message number, low bits")
field("message_length", "uint64", "Message length")
field("offset", "uint64", "Offset")
field("payload_length", "uint16", "Payload length")
field("payload", "bytes", "Payload")

local function label(r, tree, first)
  tree:add(fields.space, r.tvb(r.at - 1, 1))
  return "tag 0x" .. r:numbers(tree, "tag", first >= 0x80 and "data" or nil):tohex():gsub("^0+(.)", "%1")
end

local function payload(r, tree)
  local length = r:numbers(tree, "payload_length")
  r:bytes(tree, "payload", length)
  return length .. " bytes"
end

local function message(r, tree)
  return "message " .. tostring(r:numbers(tree, "message"))
end

field("ack.path", "uint8", "Path")
field("ack.marks", "uint8", "Congestion marks")
field("ack.gaps", "uint8", "Gaps", base.DEC, nil, 0x3f)
flag("ack.crowded", "Crowded", 0x40)
flag("ack.reordered", "Reordered", 0x80)
field("ack.largest", "uint32", "Largest packet number")
field("ack.window", "uint16", "Window in KiB")
field("ack.gap_start", "uint32", "Gap start")
field("ack.gap_length", "uint32", "Gap length")
frame(1, "Ack", function(r, tree)
  r:numbers(tree, "ack.path", "ack.marks")
  local gaps = r:packed(tree, "ack.gaps", "ack.crowded", "ack.reordered") % 64
  local largest = r:numbers(tree, "ack.largest", "ack.window")
  for _ = 1, gaps do
    r:numbers(tree, "ack.gap_start", "ack.gap_length")
  end
  if gaps == 0 then
    return tostring(largest)
  end
  tree:add_proto_expert_info(loss)
  return largest .. " with gaps"
end)

frame(2, "Inline", function(r, tree, first)
  local tag = label(r, tree, first)
  r:numbers(tree, "message_low")
  return tag .. " " .. payload(r, tree)
end)

field("announce.first", "uint32", "Bytes that come unasked")
flag("announce.pull", "Wants a pull", 1)
flag("announce.offer", "Has an offer", 2)
flag("announce.pack", "Is a pack", 4)
flag("announce.receipt", "Wants a receipt", 8)
field("announce.offered", "bytes", "Offer")
frame(3, "Announce", function(r, tree, first)
  local tag = label(r, tree, first)
  local _, length = r:numbers(tree, "message", "message_length", "announce.first")
  local flags = r:packed(tree, "announce.pull", "announce.offer", "announce.pack", "announce.receipt")
  r:bytes(tree, "announce.offered", 24 * bits(flags, 1, 1))
  return (bits(flags, 2, 1) == 1 and "pack" or tag) .. " " .. tostring(length) .. " bytes"
end)

frame(4, "Body", function(r, tree)
  r:numbers(tree, "message", "offset")
  return payload(r, tree)
end)

field("train.length", "uint32", "Train length")
field("train.hash", "uint64", "Train hash", base.HEX)
field("train.payload", "bytes", "Train payload")
field("train.begun_in", "framenum", "Train begun in")
frame(5, "Train", function(r, tree)
  r.train = select(3, r:numbers(tree, "message", "offset", "train.length", "train.hash"))
  return r.train .. " bytes"
end)

field("pull.end", "uint64", "Wanted up to")
frame(6, "Pull", function(r, tree)
  return message(r, tree), r:numbers(tree, "pull.end")
end)
frame(7, "Withdraw", message)

field("credit.tight", "uint8", "Tight")
field("credit.lags", "uint8", "Lags")
field("credit.serial", "uint64", "Serial")
field("credit.bytes", "uint64", "Byte limit")
field("credit.messages", "uint64", "Message limit")
frame(8, "Credit", function(r, tree)
  r:numbers(tree, "credit.tight", "credit.lags", "credit.serial", "credit.bytes", "credit.messages")
end)
frame(9, "Close")
frame(10, "Closed")
frame(11, "Taken", message)

field("ports.serial", "uint32", "Serial")
frame(12, "Ports", function(r, tree)
  r:numbers(tree, "ports.serial")
  ports(r, tree)
end)
frame(13, "Translated")
frame(16, "Reset")

local ACTIONS = from_zero({ "Put", "Get", "Atomic", "Fetching atomic" })
local OPERATIONS = from_zero({
  "Min", "Max", "Sum", "Product", "Logical or", "Logical and", "Or", "And", "Logical xor", "Xor", "Read", "Write",
  "Swap if equal", "Swap if unequal", "Swap if at most", "Swap if less", "Swap if at least", "Swap if greater",
  "Swap masked",
})
local DATATYPES = from_zero({ "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f32", "f64" })
local READ, FIRST_SWAP, INLINE_MAX = 10, 12, 1024
field("request.action", "uint8", "Action", base.DEC, ACTIONS)
field("request.operation", "uint8", "Operation", base.DEC, OPERATIONS)
field("request.datatype", "uint8", "Datatype", base.DEC, DATATYPES)
field("request.number", "uint32", "Request number")
field("request.key", "uint64", "Window", base.HEX)
field("request.length", "uint64", "Length")
frame(14, "Request", function(r, tree, first)
  local action, copies = r:numbers(tree, "request.action"), 0
  if action >= 2 then
    local operation = r:numbers(tree, "request.operation", "request.datatype")
    copies = operation == READ and 0 or operation >= FIRST_SWAP and 2 or 1
  else
    r:take(2)
  end
  local length = select(4, r:numbers(tree, "request.number", "request.key", "offset", "request.length"))
  if action == 0 then
    r:numbers(tree, first >= 0x80 and "data" or nil)
    copies = length:tonumber() <= INLINE_MAX and 1 or 0
  end
  r:bytes(tree, "payload", copies * length:tonumber())
  return (ACTIONS[action] or error("a request is of no known kind", 0)) .. " " .. tostring(length) .. " bytes"
end)

local STATUSES = from_zero({ "Done", "No such window", "Out of range", "Not allowed", "Too many unread completions" })
field("reply.status", "uint8", "Status", base.DEC, STATUSES)
frame(15, "Reply", function(r, tree)
  local status = r:numbers(tree, "reply.status", "request.number")
  payload(r, tree)
  return STATUSES[status]
end)

field("frame", "uint8", "Frame", base.DEC, frame_names, 0x1f)

local function all_frames(r, tree)
  local summaries = {}
  while r:left() > 0 do
    local number = r:peek(1):uint() % 32
    local name = frame_names[number] or error("a frame is of no known type", 0)
    local summary = r:group(tree, name, function(subtree)
      return frames[number](r, subtree, r:packed(subtree, "frame"))
    end)
    summaries[#summaries + 1] = summary and name .. " " .. summary or name
  end
  return table.concat(summaries, ", ")
end

-- Packets. Each kind has a field for the eight bytes after the length, and a function for its contents.

local kinds = {}

local function kind(number, name, addressee, read)
  kinds[number], kind_names[number] = { addressee = addressee, read = read or function() end }, name
end

field("token", "uint64", "Token", base.HEX)
field("to", "uint64", "To endpoint", base.HEX)
field("quote", "uint64", "Token or endpoint that is not here", base.HEX)
field("path", "uint8", "Path", base.DEC, nil, 0x1f)
field("reply_flow", "uint8", "Flow to answer by", base.DEC, nil, 0xe0)
field("number", "uint32", "Packet number")
field("reach", "uint16", "Reach")

local function numbered(r, tree)
  local path = r:packed(tree, "path", "reply_flow") % 32
  local number = r:numbers(tree, "number", "reach")
  return path .. "/" .. number .. " " .. (r:left() > 0 and all_frames(r, tree) or "Probe")
end

local function encrypted(r, tree)
  r:bytes(tree, "sealed.contents", r:left())
end

field("nonce", "uint64", "Nonce", base.HEX)

local function challenge(r, tree)
  r:numbers(tree, "id", "nonce")
  r:bytes(tree, "proof", 8)
end

kind(0, "Hello", "to", encrypted)
kind(1, "Welcome", "id", encrypted)
kind(2, "Refusal", "id")
kind(3, "Plain", "token", all_frames)
kind(4, "Numbered", "token", numbered)
kind(5, "Urgent", "token", numbered)
kind(12, "Challenge", "to", challenge)
kind(13, "Response", "to", challenge)
kind(15, "Vacant", "quote")

local MISMATCHES = { "Only the greeted endpoint has a key", "Only the greeter has a key", "The keys differ" }
field("noise", "bytes", "Noise message")
field("proof", "bytes", "Proof")
field("mismatch", "uint8", "Mismatch", base.DEC, MISMATCHES)
field("sealed.contents", "bytes", "Encrypted contents")
field("sealed.serial", "uint64", "Serial", base.HEX)
field("sealed.tag", "bytes", "Authentication tag")

local function noise(r, tree)
  r:bytes(tree, "noise", math.max(r:left() - 16, 0))
  r:bytes(tree, "proof", 16)
end

kind(0x20, "Keyed hello", "to", function(r, tree)
  r:numbers(tree, "id", "reply_token")
  noise(r, tree)
end)
kind(0x21, "Keyed welcome", "token", noise)
kind(0x22, "Key mismatch", "token", function(r, tree)
  return MISMATCHES[r:numbers(tree, "mismatch")], r:bytes(tree, "proof", 16)
end)

local VERDICTS = from_zero({
  "Open", "No such board", "No such listener", "On another board", "Wrong service id", "Granted",
})
local REJECTS = {
  "Only the listener has a key file", "Only the seeker has a key file", "The key files differ",
  "The network is not allowed", "The users' keys differ", "The listener has no user's key", "The seek has no proof",
}
local GRANTED = 5
field("ticket", "uint64", "Ticket", base.HEX)
flag("seek.board", "Names a board", 1)
flag("seek.listener", "Names a listener", 2)
flag("seek.request", "Asks for the address", 4)
flag("seek.ipv4", "Has IPv4 on this wire", 8)
flag("seek.ipv6", "Has IPv6 on this wire", 16)
field("seek.service", "uint32", "Service id", base.HEX)
field("verdict", "uint8", "Verdict", base.DEC, VERDICTS)
field("reject", "uint8", "Reason", base.DEC, REJECTS)

kind(6, "Seek", "ticket", function(r, tree)
  local present = r:packed(tree, "seek.board", "seek.listener", "seek.request", "seek.ipv4", "seek.ipv6")
  local _, number = r:numbers(tree, "board", "listener", "seek.service")
  r:bytes(tree, "noise", 32)
  local who = r:take(1):uint()
  who = who == 1 and host(r, tree) or who == 2 and tostring(r:bytes(tree, "nic"):ether()) or "any host"
  return (bits(present, 1, 1) == 1 and "listener " .. number or "any listener") .. " on " .. who
end)
kind(7, "Answer", "ticket", function(r, tree)
  local number, name = name_record(r, tree), host(r, tree)
  local verdict = r:numbers(tree, "verdict")
  if verdict == GRANTED then
    r:bytes(tree, "noise", r:left())
  end
  return "from listener " .. number .. " on " .. name .. ": " .. (VERDICTS[verdict] or verdict)
end)

kind(8, "Sealed seek", "ticket", encrypted)
kind(9, "Sealed answer", "ticket", encrypted)
kind(10, "Reject", "ticket", function(r, tree)
  return REJECTS[select(2, r:numbers(tree, "listener", "reject"))]
end)
kind(11, "User's seek", "ticket", encrypted)

for plain = 3, 5 do
  for _, flags in ipairs({ 0, PADDED, HAS_TRAIN }) do
    kind(SEALED + flags + plain, "Sealed " .. kind_names[plain]:lower(), "token", function(r, tree)
      r:bytes(tree, "sealed.contents", math.max(r:left() - SEAL, 0))
      r:numbers(tree, "sealed.serial")
      r:bytes(tree, "sealed.tag", 16)
      -- The length is encrypted, so the train lasts until the next packet.
      r.train = flags == HAS_TRAIN and 0xffff or nil
    end)
  end
end

field("version", "uint8", "Version", base.DEC, nil, 0x1f)
field("kind", "uint8", "Kind", base.DEC, kind_names)
field("length", "uint16", "Length")
field("check", "uint32", "Check, not verified", base.HEX)
field("dst_port", "uint32", "Destination port", base.HEX)
field("src_port", "uint32", "Source port", base.HEX)

local declared = {}
for _, each in pairs(fields) do
  declared[#declared + 1] = each
end
emx.fields = declared

-- The length of the packet that begins at `at`, if one does.
local function length_at(tvb, at)
  if tvb:len() - at >= HEADER and tvb(at, 1):uint() == MARKER and kinds[tvb(at + 1, 1):uint()] then
    local length = tvb(at + 2, 2):le_uint()
    return length >= HEADER and at + length <= tvb:reported_len() and length or nil
  end
end

-- Returns a summary, and the length of the train that follows, if any.
local function packet(tvb, at, length, root)
  local number, captured = tvb(at + 1, 1):uint(), math.min(length, tvb:len() - at)
  local tree, check = root:add(emx, tvb(at, captured)), (number == REFUSAL or number >= SEALED) and 0 or CHECK
  local r = reader(tvb, at, at + math.min(length - check, captured))
  local is_read, summary = pcall(function()
    r:numbers(tree, "version", "kind", "length", kinds[number].addressee)
    local summary = kinds[number].read(r, tree)
    r.at, r.stop = at + length - check, at + captured
    r:numbers(tree, check > 0 and "check" or nil)
    return summary
  end)
  if not is_read and captured == length then
    tree:add_proto_expert_info(undecoded, "Malformed: " .. tostring(summary))
  end
  summary = is_read and (summary and " " .. summary or "") or captured == length and " [malformed]" or " [cut short]"
  tree:append_text(", " .. kind_names[number] .. summary)
  return kind_names[number] .. summary, r.train
end

-- Datagrams

-- A train's later datagrams have no header. These hold the train that each flow is in the midst of, and,
-- since Wireshark comes back to frames in any order, the one that each frame began within.
local open_trains, train_at

function emx.init()
  open_trains, train_at = {}, {}
end

-- Shows a train's payload from `at` on. Returns its length, and what is then left of the train.
local function train_payload(tvb, at, train, tree)
  local length = math.min(train.missing, tvb:reported_len() - at)
  if length > 0 and at < tvb:len() then
    tree:add(fields["train.payload"], tvb(at, math.min(length, tvb:len() - at)))
  end
  local missing = train.missing - length
  return length, missing > 0 and { missing = missing, frame = train.frame, token = train.token } or nil
end

-- Payload may look like a packet, but hardly like one with this session's token.
local function interrupts(tvb, train)
  return length_at(tvb, 0) and tvb(4, 8):raw() == train.token
end

local function describe(pinfo, summaries)
  local more = #summaries > 2 and "; and " .. (#summaries - 2) .. " more" or ""
  pinfo.cols.protocol = "EMX"
  pinfo.cols.info = table.concat(summaries, "; ", 1, math.min(#summaries, 2)) .. more
end

-- A capture made before the card cuts a batch, or after it has merged one, has many packets in a datagram.
local function datagram(tvb, pinfo, root)
  local flow = table.concat({ tostring(pinfo.src), pinfo.src_port, tostring(pinfo.dst), pinfo.dst_port }, " ")
  local is_news = not pinfo.visited and not pinfo.in_error_pkt
  if is_news then
    train_at[pinfo.number] = open_trains[flow]
  end
  local at, train, summaries = 0, train_at[pinfo.number], {}
  if train and not interrupts(tvb, train) then
    local tree = root:add(emx, tvb())
    tree:add(fields["train.begun_in"], train.frame):set_generated()
    at, train = train_payload(tvb, 0, train, tree)
    summaries[1] = "Train continued, " .. at .. " bytes"
  end
  while length_at(tvb, at) do
    local length = length_at(tvb, at)
    local summary, missing = packet(tvb, at, length, root)
    train = missing and { missing = missing, frame = pinfo.number, token = tvb(at + 4, 8):raw() }
    at, summaries[#summaries + 1] = at + length, summary
    if train then
      length, train = train_payload(tvb, at, train, root)
      at = at + length
    end
  end
  if #summaries == 0 then
    return false
  elseif is_news then
    open_trains[flow] = train
  end
  describe(pinfo, summaries)
  return true
end

-- For the two EtherTypes, and for a UDP port that is given to it with "Decode As".
function emx.dissector(tvb, pinfo, root)
  if pinfo.src_port ~= 0 then
    return datagram(tvb, pinfo, root) and tvb:len() or 0
  end
  local length = length_at(tvb, PORTS)
  if not length then
    return 0
  end
  local tree = root:add(tvb(0, PORTS), "emx raw link")
  tree:add(fields.dst_port, tvb(0, 4))
  tree:add(fields.src_port, tvb(4, 4))
  describe(pinfo, { (packet(tvb, PORTS, length, root)) })
  return tvb:len()
end

for _, ether_type in ipairs(ETHER_TYPES) do
  DissectorTable.get("ethertype"):add(ether_type, emx)
end
DissectorTable.get("udp.port"):add_for_decode_as(emx)
emx:register_heuristic("udp", datagram)
