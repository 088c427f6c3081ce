-- Buckets and windows: a string of used, extra, at and expires, then any holds.
do
  local tally = { reset = forget }

  local function load(c)
    c.used, c.extra, c.at, c.expires = 0, 0, now, false
    local stored = call('GET', c.key)
    if not stored then return end
    local used, extra, at, expires, rest = unpack(TALLY, stored)
    if at > now then c.at = at end
    if expires > c.at then
      c.expires = expires
      c.used, c.extra = advance(c.kind, c.a, c.b, used, extra, at, c.at)
    end
    if rest <= #stored then
      read_holds(c, stored, rest)
      count_holds(c, tally.span(c) - (c.kind == SLIDING and c.b or 0))
    end
  end

  local function counted(c)
    return outstanding(c.kind, c.b, c.used, c.extra, c.at)
  end

  local function bucket_down_to(c, used, level)
    return drained_at(c.a, c.b, used, c.extra, c.at, level)
  end

  local function window_down_to(c, used, level)
    local fading, room, gone_at = c.extra, level - used, window_end(c.b, c.at)
    if room < 0 then
      if c.kind == FIXED then return gone_at end
      fading, room, gone_at = used, level, gone_at + c.b
    end
    local overlap, rest = scale(room + 1, c.b, 0, fading)
    return gone_at - overlap + (rest == 0 and 1 or 0)
  end

  local function whole_at(c, used)
    return empty_at(c.kind, c.a, c.b, used, c.extra, c.at)
  end

  local function save(c, expires)
    local state = pack(TALLY, c.used, c.extra, c.at, expires)
    if not c.holds then return save_tally(c.key, state, expires, c.expires) end
    -- The key stays for as long as it would if every hold were spent at the last moment.
    expires = whole_at(c, c.used + c.all_held) + (c.holds ~= '' and REPORTED_AFTER or 0)
    save_tally(c.key, state .. packed_holds(c), expires)
  end

  function tally.span(c)
    if c.kind <= LEAKY then return 0, math.huge end
    return window_end(c.b, c.at) - c.b, window_end(c.b, c.at)
  end

  function tally.room(c)
    return c.limit - counted(c)
  end

  function tally.spend(c, units, at)
    local windows = floor(c.at / c.b) - floor(at / c.b)
    if c.kind <= LEAKY or windows <= 0 then
      c.used = add(c.used, units)
    elseif windows == 1 and c.kind == SLIDING then
      c.extra = add(c.extra, units)
    end
    if c.used == 0 and c.kind <= LEAKY then c.extra = 0 end
  end

  function tally.check(c)
    if c.limit == 0 then return false end
    load(c)
    return counted(c) + (c.blocks and c.held or 0) + c.cost <= c.limit
  end

  function tally.commit(c, admitted)
    if c.limit == 0 then return 0, 0, now, now end
    local ready_at = now
    if c.cost > c.limit or c.fits and c.kind == LEAKY then
      ready_at = whole_at(c, c.used)
    elseif not c.fits then
      local down_to = c.kind <= LEAKY and bucket_down_to or window_down_to
      ready_at = down_to(c, c.used + c.held, c.limit - c.cost)
    end
    local charged = admitted and c.fits
    if charged then c.used = c.used + c.cost end
    local expires = whole_at(c, c.used)
    if charged or c.dirty or c.expires and c.expires ~= expires then save(c, expires) end
    return c.limit, counted(c), ready_at, expires
  end

  function tally.adjust(c, charged_at)
    if c.limit == 0 then return end
    load(c)
    tally.spend(c, c.cost, c.cost > 0 and c.at or charged_at)
    save(c, whole_at(c, c.used))
  end

  meters[TOKEN], meters[LEAKY], meters[FIXED], meters[SLIDING] = tally, tally, tally, tally
end

