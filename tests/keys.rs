//! The key encodings, without a database.

use std::fmt::Debug;
use std::ops::Bound::{Excluded, Included, Unbounded};

use fastrand::Rng;
use firndb::shorturl::Code;
use firndb::{AsKey, AsPrefix, ErrorKind, Key, KeyBounds, KeyBuf, Uid32, Uid62, Uid64};
use firndb::{Bytes, Raw};

/// Random values that often tie, differ by little or lie on an edge.
trait Sample: Key + Ord + Debug + Clone {
    fn sample(rng: &mut Rng) -> Self;
}

macro_rules! sample_integers {
    ($($int:ident)*) => {$(
        impl Sample for $int {
            fn sample(rng: &mut Rng) -> Self {
                let near = pick(rng, &[0, $int::MIN, $int::MAX]).wrapping_sub(rng.$int(0..2));
                if rng.bool() { near } else { rng.$int(..) }
            }
        }
    )*};
}

sample_integers!(u8 u16 u32 u64 u128 i8 i16 i32 i64 i128);

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

impl Sample for Vec<u8> {
    fn sample(rng: &mut Rng) -> Self {
        let len = pick(rng, &[0, 1, 2, 3, 4, 200]);
        (0..len).map(|_| pick(rng, &[0x00, 0x01, b'a', 0xFE, 0xFF])).collect()
    }
}

impl Sample for String {
    fn sample(rng: &mut Rng) -> Self {
        (0..rng.usize(..5)).map(|_| pick(rng, &['\0', '\u{1}', 'a', '\u{FF}', char::MAX])).collect()
    }
}

impl Sample for Uid64 {
    fn sample(rng: &mut Rng) -> Self {
        u64::sample(rng).into()
    }
}

impl Sample for Uid62 {
    fn sample(rng: &mut Rng) -> Self {
        let [counter, actor, server, seconds] = [(); 4].map(|()| u32::sample(rng));
        let origins = Uid62::MAX_ORIGIN + 1;
        Uid62::from_parts(counter.max(1), actor % origins, server % origins, seconds).unwrap()
    }
}

impl Sample for Uid32 {
    fn sample(rng: &mut Rng) -> Self {
        Uid32::from_parts(rng.u32(1..=Uid32::MAX_SECONDS), rng.u8(..128)).unwrap()
    }
}

impl Sample for Code {
    fn sample(rng: &mut Rng) -> Self {
        let len = pick(rng, &[1, 2, 3, 6, Code::MAX_LEN]);
        let text: String = (0..len).map(|_| pick(rng, &['-', '0', 'Z', '_', 'z'])).collect();
        text.parse().unwrap()
    }
}

macro_rules! sample_tuple {
    ($($field:ident)*) => {
        impl<$($field: Sample),*> Sample for ($($field,)*) {
            fn sample(rng: &mut Rng) -> Self {
                ($($field::sample(rng),)*)
            }
        }
    };
}

sample_tuple!(A B);
sample_tuple!(A B C);
sample_tuple!(A B C D);

fn bytes<K>(key: impl AsKey<K>) -> Vec<u8> {
    key.with_encoded(<[u8]>::to_vec)
}

fn prefix<K>(prefix: impl AsPrefix<K>) -> Vec<u8> {
    prefix.with_prefix(<[u8]>::to_vec)
}

fn check_laws<K: Sample>() {
    let mut rng = Rng::with_seed(5);
    for _ in 0..5000 {
        let a = K::sample(&mut rng);
        let b = K::sample(&mut rng);
        let mut stored = bytes::<K>(&a);
        assert_eq!(stored.cmp(&bytes::<K>(&b)), a.cmp(&b), "{a:?} and {b:?}");
        assert_eq!(K::from_key_bytes(&stored).unwrap(), a);

        // Damaged bytes are refused, unless they are the one spelling of another key.
        let at = rng.usize(..=stored.len());
        match rng.u8(..3) {
            0 => stored.truncate(at),
            1 => stored.insert(at, u8::sample(&mut rng)),
            _ => stored.iter_mut().skip(at).take(1).for_each(|byte| *byte = u8::sample(&mut rng)),
        }
        match K::from_key_bytes(&stored) {
            Ok(other) => assert_eq!(bytes::<K>(other), stored),
            Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidInput),
        }
    }
}

#[test]
fn every_type_sorts_as_its_values_and_decodes_to_them() {
    macro_rules! alone_and_in_tuples {
        ($($key:ty),*) => {$(
            check_laws::<$key>();
            check_laws::<($key, u8)>();
            check_laws::<(Vec<u8>, $key)>();
        )*};
    }
    alone_and_in_tuples!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128);
    alone_and_in_tuples!(String, Vec<u8>, Uid64, Uid62, Uid32, Code);
    check_laws::<(String, Vec<u8>, i8)>();
    check_laws::<(i8, String, String, Uid64)>();
    check_laws::<((String, i8), (Vec<u8>, u8))>();
}

#[test]
fn the_stored_bytes_never_change() {
    assert_eq!(bytes::<u16>(0x0102), [1, 2]);
    assert_eq!(bytes::<i16>(-2), [0x7F, 0xFE]);
    assert_eq!(bytes::<String>("a\0"), b"a\0");
    assert_eq!(bytes::<(String, u8)>(("a\0", 7)), [b'a', 0, 0xFF, 0, 1, 7]);
    assert_eq!(bytes::<Uid64>(Uid64::from(0x0102_0304_0506_0708)), [1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(bytes::<Uid32>(Uid32::from_parts(2, 3).unwrap()), [0, 0, 1, 3]);
    let uid62 = Uid62::from_parts(2, 4, 3, 1).unwrap();
    assert_eq!(bytes::<Uid62>(uid62), [0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0, 4]);
    let code: Code = "ab".parse().unwrap();
    assert_eq!(bytes::<Code>(code), b"ab");
    assert_eq!(bytes::<(Code, u8)>((code, 7)), b"ab\0\x01\x07");
}

#[test]
fn the_stored_names_never_change() {
    assert_eq!(<Raw as firndb::KeyType>::name(), "raw");
    assert_eq!(<(String, Uid64)>::name(), "(string,uid64)");
    assert_eq!(<(Vec<u8>, Uid62, Uid32, Code)>::name(), "(bytes,uid62,uid32,code)");
    assert_eq!(<((u8, i128), i32)>::name(), "((u8,i128),i32)");
}

#[test]
fn borrowed_forms_encode_as_the_owned_key() {
    type Four = (u8, String, Vec<u8>, i64);
    let owned: Four = (1, "a\0".into(), vec![0, 0xFF], -5);
    let expected = bytes::<Four>(&owned);
    assert_eq!(bytes::<Four>((1, "a\0", b"\0\xFF", -5)), expected);
    assert_eq!(bytes::<Four>((&owned.0, &owned.1, &owned.2, &owned.3)), expected);
    assert_eq!(bytes::<Four>((1, owned.1.clone(), &owned.2[..], -5)), expected);
    assert_eq!(bytes::<Four>(owned), expected);
}

#[test]
fn a_tool_can_join_and_split_a_tuple_field_by_field() {
    let mut joined = KeyBuf::new();
    String::from("al").encode(&mut joined);
    7i32.encode(&mut joined);
    assert_eq!(*joined, bytes::<(String, i32)>(("al", 7)));

    let mut rest = &joined[..];
    assert_eq!(String::decode(&mut rest).unwrap(), "al");
    assert_eq!((i32::decode(&mut rest).unwrap(), rest.len()), (7, 0));
}

#[test]
fn raw_and_string_keys_are_lent_without_a_copy() {
    let text = "key";
    let raw = Bytes::from_static(b"key");
    assert_eq!(AsKey::<String>::with_encoded(&text, <[u8]>::as_ptr), text.as_ptr());
    assert_eq!(AsKey::<Raw>::with_encoded(&raw, <[u8]>::as_ptr), raw.as_ptr());
}

#[test]
fn a_prefix_selects_exactly_the_keys_with_those_leading_fields() {
    type Triple = (String, Vec<u8>, u8);
    let mut rng = Rng::with_seed(6);
    for _ in 0..50_000 {
        let key = Triple::sample(&mut rng);
        let (a, b, _) = Triple::sample(&mut rng);
        let stored = bytes::<Triple>(&key);
        assert_eq!(stored.starts_with(&prefix::<Triple>(&a)), key.0 == a);
        assert_eq!(stored.starts_with(&prefix::<Triple>((&a,))), key.0 == a);
        assert_eq!(stored.starts_with(&prefix::<Triple>((&a, &b))), key.0 == a && key.1 == b);
    }
}

#[test]
fn text_is_a_prefix_of_a_string_but_not_of_a_field() {
    assert!(bytes::<String>("alice").starts_with(&prefix::<String>("al")));
    let alice = bytes::<(String, u64)>(("alice", 1));
    assert!(alice.starts_with(&prefix::<(String, u64)>("alice")));
    assert!(!alice.starts_with(&prefix::<(String, u64)>("al")));
    assert_eq!(prefix::<(u16, u8, u8, u8)>(1), [0, 1]);
    assert_eq!(prefix::<(u16, u8, u8, u8)>((1, 2, 3)), [0, 1, 2, 3]);
}

#[test]
fn ranges_need_no_type_hints() {
    let key = vec![1];
    assert_eq!(KeyBounds::<Raw>::encode(..), (Unbounded, Unbounded));
    assert_eq!(KeyBounds::<Raw>::encode(&key..), (Included(vec![1]), Unbounded));
    let after = KeyBounds::<Raw>::encode((Excluded(&key[..]), Unbounded));
    assert_eq!(after, (Excluded(vec![1]), Unbounded));
    assert_eq!(KeyBounds::<u8>::encode(1..2), (Included(vec![1]), Excluded(vec![2])));
    assert_eq!(KeyBounds::<u8>::encode(1..=2), (Included(vec![1]), Included(vec![2])));
    assert_eq!(KeyBounds::<String>::encode(.."a"), (Unbounded, Excluded(vec![b'a'])));
    assert_eq!(KeyBounds::<(u8, u8)>::encode(..=(1, 2)), (Unbounded, Included(vec![1, 2])));
}

#[test]
fn decoding_errors_name_the_type_and_the_cause() {
    fn refusal<K: Key + Debug>(bytes: &[u8]) -> String {
        K::from_key_bytes(bytes).unwrap_err().to_string()
    }
    assert!(refusal::<u32>(&[1]).ends_with("u32: too few bytes"));
    assert!(refusal::<u8>(&[1, 2, 3]).ends_with("u8: 2 bytes are left over"));
    assert!(refusal::<String>(&[0xFF]).contains("string: invalid utf-8"));
    assert!(refusal::<(String, u8)>(b"a").ends_with("string: the field has no end mark"));
}

#[test]
fn the_buffer_keeps_its_bytes_as_it_outgrows_its_inline_room() {
    for step in [1, 7, 64, 128, 129] {
        let mut buffer = KeyBuf::new();
        let mut expected = Vec::new();
        for byte in 0..200 {
            buffer.extend_from_slice(&vec![byte; step]);
            expected.extend(vec![byte; step]);
            assert_eq!(*buffer, expected);
        }
    }
}
